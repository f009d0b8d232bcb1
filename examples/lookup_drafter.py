"""A drafter that copies what followed the last time that the text ended as it does now.

spec generate "Say 'one fish, two fish' five times." --spec-type none --drafter examples/lookup_drafter.py
"""

import spec


class Lookup(spec.Drafter):
    name = "lookup"
    advice = ""  # missing often is no sign of a fault

    def __init__(self, longest: int = 3) -> None:
        self.longest = longest

    def propose(self, job: spec.DraftJob) -> None:
        for draft in job.drafts:
            text = list(draft.tokens)
            for length in range(self.longest, 0, -1):
                ends = range(len(text) - 1, length - 1, -1)
                if end := next((end for end in ends if text[end - length : end] == text[-length:]), None):
                    # A longer match is likelier to go on. The controller learns how much likelier.
                    draft.offer_chain(
                        text[end : end + draft.tree.max_depth], confidence=length / (length + 2)
                    )
                    break
