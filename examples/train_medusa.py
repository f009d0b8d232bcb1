"""Trains the heads of medusa.py on a folder that `spec train --export` wrote, with the final norm's tap."""

import argparse
import math

import torch
from safetensors.torch import save_file
from torch.nn.functional import cross_entropy, silu

import spec

BATCH, DECAY = 512, 0.8  # each head's loss counts for DECAY of the one before


def examples(replies: spec.ExportedReplies, tap: int, heads: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The states that replies' tokens were drawn from, and the tokens after each of those (or -1)."""
    states, labels = [], []
    for reply in replies:
        start = int(reply["start"])
        later = torch.cat([reply["tokens"][start + 1 :], torch.full((heads,), -1)])
        states.append(reply["taps"][start - 1 :, replies.taps.index(tap)].bfloat16())
        labels.append(later.unfold(0, heads, 1))
    return torch.cat(states), torch.cat(labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export")
    parser.add_argument("-m", dest="model", required=True, help="the target")
    parser.add_argument("-o", dest="output", required=True, help="the weights' file")
    parser.add_argument("--heads", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=4096, help="only so many of the commonest are scored")
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()

    target = spec.load(args.model, spec_type="none").model
    states, labels = examples(spec.ExportedReplies(args.export), target.layers, args.heads)
    counts = labels[labels >= 0].bincount(minlength=target.vocabulary_size)
    ids = counts.argsort(descending=True, stable=True)[: args.tokens]
    rows = torch.full((target.vocabulary_size + 1,), -1)  # by token; the last is for the label -1
    rows[ids] = torch.arange(len(ids))
    output = target.weights("head", torch=True)[ids]
    weight = torch.zeros(args.heads, target.width, target.width, device=target.device, requires_grad=True)
    bias = torch.zeros(args.heads, target.width, device=target.device, requires_grad=True)

    def logits(state: torch.Tensor) -> torch.Tensor:
        state = state.to(target.device).float()
        return (state[:, None] + silu(torch.einsum("hoi,ni->nho", weight, state) + bias)) @ output.T

    optimizer = torch.optim.AdamW([weight, bias])
    steps = args.epochs * math.ceil(len(states) / BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=steps)
    shares = DECAY ** torch.arange(args.heads, device=target.device)
    torch.manual_seed(0)
    for epoch in range(args.epochs):
        for batch in torch.randperm(len(states)).split(BATCH):
            wanted = rows[labels[batch]].to(target.device)
            losses = cross_entropy(
                logits(states[batch]).flatten(0, 1), wanted.flatten(), ignore_index=-1, reduction="none"
            )
            optimizer.zero_grad()
            (losses.view_as(wanted) * shares).mean().backward()
            optimizer.step()
            schedule.step()
        print(f"Epoch {epoch + 1} of {args.epochs}", flush=True)

    states, labels = examples(spec.ExportedReplies(args.export, "held_out"), target.layers, args.heads)
    with torch.no_grad():
        guesses = torch.cat([ids[logits(some).argmax(2).cpu()] for some in states.split(BATCH)])
    print(
        "Held-out accuracy by head:", *(f"{x:.0%}" for x in (guesses == labels).sum(0) / (labels >= 0).sum(0))
    )
    save_file({"weight": weight.detach().cpu(), "bias": bias.detach().cpu(), "ids": ids}, args.output)


if __name__ == "__main__":
    main()
