"""Gibbs moves on causal orders, for many chains in one tensor."""

import torch
from torch import Tensor

from biols.inference.randomness import Randomness
from biols.inference.tables import ParentTable

IMPOSSIBLE = -1e9
"""A log weight that no data outweighs; finite, so that sums and differences of it stay defined."""


def earlier_than(order: Tensor) -> Tensor:
    """`[chain, child, source]`: whether the source comes before the child in `order`, `(C, d)`, first cause first."""
    position = order.argsort(-1)
    return position[:, None, :] < position[:, :, None]


def redraw_order(
    order: Tensor,
    pair_terms: Tensor,
    order_weights: Tensor | None,
    random: Randomness,
    table: ParentTable | None = None,
    sweeps: int = 1,
) -> Tensor:
    """Take each variable out in turn and redraw its position, with the table's parent sets summed out.

    The log weight of an order is the Plackett-Luce term of `order_weights`, plus `pair_terms[child, source]` for
    every source before a child, plus each child's table entry for the candidates before it.
    """
    chains, d = order.shape
    slots = torch.arange(d, device=order.device)
    preference = (pair_terms - pair_terms.mT).expand(chains, d, d)
    position = order.argsort(-1)
    if table is not None:
        sums = table.summed()
        allowed = (table.bits * earlier_than(order)).sum(-1)
    noise = random.gumbel(sweeps * d, chains, d)

    for move in range(sweeps * d):
        node = move % d
        # The node goes to the front; `line[:, q]` is the last variable before it when it moves back to slot q.
        position = position + (position < position[:, node, None])
        position[:, node] = 0
        line = torch.empty_like(position).scatter_(1, position, slots.expand(chains, d))
        gain_of_following = preference[:, :, node]
        logits = noise[move]
        if table is not None:
            bit = table.bits[:, :, node]
            allowed = allowed & ~bit
            entries = sums.gather(0, torch.stack([allowed | bit, allowed]))
            gain_of_following = gain_of_following + (entries[0] - entries[1])
            own_allowed = table.bits[:, node].gather(1, line).cumsum(1)
            logits = logits + sums[:, :, node].T.gather(1, own_allowed)
        logits = logits - gain_of_following.gather(1, line).cumsum(1)
        if order_weights is not None:
            logits = logits + _plackett_luce_by_slot(order_weights[line])
        slot = logits.argmax(1, keepdim=True)
        follows = position > slot
        position = position - (~follows).long()
        position[:, node] = slot[:, 0]
        if table is not None:
            allowed = allowed | (bit * follows)
            allowed[:, node] = own_allowed.gather(1, slot)[:, 0]
    return position.argsort(-1)


def _plackett_luce_by_slot(weights: Tensor) -> Tensor:
    """The log probability, up to a constant, of moving the first of `weights`, `(C, d)`, to each slot.

    Each variable contributes `-log(the total weight of itself and those after it)`.
    """
    moved, others = weights[:, :1], weights[:, 1:]
    tail = others.flip(1).cumsum(1).flip(1)
    passed = torch.nn.functional.pad(-torch.log1p(moved / tail).cumsum(1), (1, 0))
    return passed - (torch.nn.functional.pad(tail, (0, 1)) + moved).log()
