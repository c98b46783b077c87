"""Moves on causal orders, for many chains in one tensor."""

import torch
from torch import Tensor

from biols.inference.algebra import count_up
from biols.inference.mechanisms.tables import ParentTable
from biols.inference.randomness import Randomness

IMPOSSIBLE = -1e9
"""A log weight that no data outweighs; finite, so that sums and differences of it stay defined."""
WOBBLE = 0.1
"""How far a move may land from its mirror image, in probability."""


def earlier_than(order: Tensor) -> Tensor:
    """`[chain, child, source]`: whether the source comes before the child in `order`, `(C, d)`, first cause first."""
    position = _inverse(order)
    return position[:, None, :] < position[:, :, None]


def redraw_order(
    order: Tensor,
    pair_terms: Tensor,
    order_weights: Tensor | None,
    random: Randomness,
    table: ParentTable | None = None,
) -> Tensor:
    """Take each variable out in turn and put it back elsewhere, with the table's parent sets summed out.

    The log weight of an order is the Plackett-Luce term of `order_weights`, plus `pair_terms[child, source]` for
    every source before a child, plus each child's table entry for the candidates before it.

    A variable at quantile `q` of its possible places goes to about `1 - q`. That keeps the posterior, as a fresh draw
    would, but an edge whose direction is open then turns at most steps, so that its average settles sooner.
    """
    chains, d = order.shape
    slots, position = count_up(d, order.device).expand(chains, d), _inverse(order)
    line = torch.empty_like(position)
    within, wobble = random.uniform(2, d, chains, 1)
    preferences = (pair_terms.mT - pair_terms).expand(chains, d, d).unbind(1)
    sums = _Sums(table, order) if table else None
    moves = zip(position.split(1, 1), preferences, within, (2 * wobble - 1) * WOBBLE, strict=True)
    for node, (place, gain_of_following, share, shift) in enumerate(moves):
        # The node goes to the front; `line[:, q]` is the last variable before it when it moves back to slot q.
        old_slot = place.clone()
        position += position < old_slot
        place.zero_()
        line.scatter_(1, position, slots)
        if sums:
            gain_of_following = gain_of_following + sums.gain_of_following(node)
        logits = gain_of_following.gather(1, line).cumsum_(1).neg_()
        if sums:
            logits += sums.own_by_slot(node, line)
        if order_weights is not None:
            logits += _plackett_luce_by_slot(order_weights[line])
        chances = logits.softmax(1)
        cumulative = chances.cumsum(1)
        quantile = cumulative.addcmul(chances, share, value=-1).gather(1, old_slot)
        slot = torch.searchsorted(cumulative, (shift - quantile).remainder_(1 - 1e-12), right=True)
        in_front = position <= slot
        position.add_(in_front, alpha=-1)
        place.copy_(slot)
        if sums:
            sums.settle(node, slot, in_front)
    return _inverse(position)


class _Sums:
    """Each child's table entry for the candidates before it, while one node at a time is out of the order."""

    def __init__(self, table: ParentTable, order: Tensor) -> None:
        self.sums = table.summed().permute(1, 2, 0).double().contiguous()
        self.allowed = (table.bits * earlier_than(order)).sum(-1, keepdim=True)
        self.as_source, self.as_child = table.bits[..., None].unbind(2), table.bits.unbind(1)
        self.own_sums, self.own_allowed = self.sums.unbind(1), self.allowed.unbind(1)

    def gain_of_following(self, node: int) -> Tensor:
        """`(C, d)`: what each child gains from coming after the node."""
        bit = self.as_source[node]
        self.allowed |= bit
        return (self.sums.gather(2, self.allowed) - self.sums.gather(2, self.allowed ^ bit))[..., 0]

    def own_by_slot(self, node: int, line: Tensor) -> Tensor:
        """`(C, d)`: the node's own entry in each slot of the `line`."""
        self.allowed_by_slot = self.as_child[node].gather(1, line).cumsum_(1)
        return self.own_sums[node].gather(1, self.allowed_by_slot)

    def settle(self, node: int, slot: Tensor, in_front: Tensor) -> None:
        """Put the node back in its `slot`, behind the variables that are `in_front`."""
        self.allowed -= self.as_source[node] * in_front[..., None]
        self.own_allowed[node].copy_(self.allowed_by_slot.gather(1, slot))


def _inverse(permutation: Tensor) -> Tensor:
    places = count_up(permutation.shape[1], permutation.device).expand_as(permutation)
    return permutation.new_empty(permutation.shape).scatter_(1, permutation, places)


def _plackett_luce_by_slot(weights: Tensor) -> Tensor:
    """The log probability, up to a constant, of moving the first of `weights`, `(C, d)`, to each slot.

    Each variable contributes `-log(the total weight of itself and those after it)`.
    """
    moved, others = weights[:, :1], weights[:, 1:]
    tail = others.flip(1).cumsum(1).flip(1)
    passed = torch.nn.functional.pad(-torch.log1p(moved / tail).cumsum(1), (1, 0))
    return passed - (torch.nn.functional.pad(tail, (0, 1)) + moved).log()
