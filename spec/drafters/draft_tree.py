"""A draft: guesses at the next tokens, as a tree."""

from collections.abc import Callable, Collection, Mapping, Sequence

from spec.drafters.deferred_native import native

ROOT = 0

# What was proposed after one node: drafter -> token -> that drafter's confidence.
Offers = dict[str, dict[int, float]]
# Turns offers into each offered token's chance of being the target's.
Calibrate = Callable[[Offers], dict[int, float]]


def face_value(offers: Offers) -> dict[int, float]:
    """Believe whichever drafter is surest of each token."""
    return native.face_value([*offers.values()])


class DraftTree:
    """Nodes are numbered in the order they were added. The root is the last emitted token.

    Drafters that propose the same token after the same node share one child.
    """

    def __init__(
        self,
        root_token: int,
        max_depth: int,
        width: int = 1,
        floor: float = 0.0,
        calibrate: Calibrate = face_value,
    ) -> None:
        self.max_depth = max_depth
        self.width = width  # the most children that one drafter may give a node
        self.floor = floor  # nodes less likely than this are not worth extending
        self._calibrate = calibrate
        self.tokens = [root_token]
        self.parents = [-1]
        self.depths = [0]
        self.sources = [""]  # the first drafter to propose each node
        self.chances = [1.0]  # of each node, given its parent
        self.reach = [1.0]  # the chance that the target's text passes through each node
        self.children: list[dict[int, int]] = [{}]  # token -> node
        self.offers: list[Offers] = [{}]

    def __len__(self) -> int:
        return len(self.tokens)

    def can_grow(self, node: int) -> bool:
        return self.depths[node] < self.max_depth and self.reach[node] >= self.floor

    def offer(self, source: str, parent: int, guesses: Mapping[int, float]) -> dict[int, int]:
        """Propose tokens to follow `parent`, with confidences. Returns the node of each that was kept.

        The surest `width` are kept, and any that are already children. Then all the offers after `parent`
        are calibrated anew, and the reach of everything below it follows.
        """
        guesses = guesses if isinstance(guesses, dict) else dict(guesses)
        return native.offer_to_tree(self, source, parent, guesses, self._calibrate)

    def first_offered(self, parent: int, source: str) -> list[int]:
        """The tokens after `parent` that this drafter was the first to offer, in the order that it did."""
        return [token for token, child in self.children[parent].items() if self.sources[child] == source]

    def path(self, node: int) -> list[int]:
        """The tokens after the root, up to and including `node`."""
        return native.tree_path(self, node)

    def walk(self, tokens: Sequence[int]) -> list[int]:
        """The root, then the nodes that spell the start of `tokens`."""
        nodes = [ROOT]
        for token in tokens:
            if (child := self.children[nodes[-1]].get(token)) is None:
                break
            nodes.append(child)
        return nodes

    def best_chain(self) -> list[int]:
        """The likeliest child of the root, its likeliest child, and so on."""
        chain = [ROOT]
        while children := self.children[chain[-1]]:
            chain.append(max(children.values(), key=self.chances.__getitem__))
        return chain[1:]

    def with_ancestors(self, nodes: Collection[int], known: Collection[int] = ()) -> list[int]:
        """`nodes` and their ancestors, parents first, leaving out the `known`."""
        found: set[int] = set()
        for node in nodes:
            while node >= ROOT and node not in found and node not in known:
                found.add(node)
                node = self.parents[node]
        return sorted(found)
