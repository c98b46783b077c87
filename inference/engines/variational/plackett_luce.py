"""Plackett-Luce orders: differentiable draws, pairwise marginals and the KL divergence.

`scores`, `(d,)`, are log weights; heavier comes earlier. Sorting `scores + Gumbel noise` draws an order.
"""

import torch
from torch import Tensor

TEMPERATURE = 1.0


def perturb(scores: Tensor, count: int) -> Tensor:
    """`(count, d)` keys, whose descending order is a Plackett-Luce draw."""
    return scores - scores.new_empty(count, len(scores)).exponential_().log()


def soft_sort(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The order `(p, d)`, and the mask `(p, d, d)` of which variable comes before which.

    The mask is exact, and its gradient is that of SoftSort's permutation, `softmax(-|sorted key - key| / temperature)`.
    """
    ranked, order = keys.sort(-1, descending=True)
    permutation = (-(ranked[:, :, None] - keys[:, None, :]).abs() / TEMPERATURE).softmax(-1)
    soft = (permutation.cumsum(1) - permutation).mT @ permutation
    position = order.argsort(-1)
    hard = (position[:, :, None] < position[:, None, :]).to(keys)
    # What one direction of a pair gains the other loses, as in the exact mask.
    return order, straight_through(hard, (soft - soft.mT) / 2)


def straight_through(hard: Tensor, soft: Tensor) -> Tensor:
    return hard + (soft - soft.detach())


def order_divergence(scores: Tensor, prior_scores: Tensor, orders: Tensor) -> Tensor:
    """`KL(PL(scores) || PL(prior_scores))` and its gradient, without bias, from two or more draws of the first.

    An order is a series of choices among the variables that are left, so by the chain rule the divergence is the
    expected sum of those choices' divergences. The slides keep only the first choice.
    """
    own, prior = (each.log_softmax(0)[orders.flip(1)] for each in (scores, prior_scores))
    left, prior_left = own.exp().cumsum(1), prior.exp().cumsum(1)
    by_order = ((own.exp() * (own - prior)).cumsum(1) / left - (left / prior_left).log()).sum(1)
    log_chance = (own - left.log()).sum(1)
    against_others = (by_order - by_order.mean()).detach() * len(orders) / (len(orders) - 1)
    return (by_order + against_others * (log_chance - log_chance.detach())).mean()


class Precedence:
    """Keeps what is certain of an order: a variable's key is raised to the highest of those that must follow it."""

    def __init__(self, precedes: Tensor) -> None:
        """`precedes`, `(d, d)` booleans, is transitive."""
        self.binds = bool(precedes.any())
        d = len(precedes)
        self.leads = precedes | torch.eye(d, dtype=torch.bool, device=precedes.device)
        self.tie_break = self.leads.sum(1).argsort(stable=True).argsort().double()

    def keys(self, keys: Tensor) -> Tensor:
        if not self.binds:
            return keys
        return keys[:, None, :].where(self.leads, -torch.inf).amax(-1) + 1e-9 * self.tie_break

    def chance_before(self, scores: Tensor) -> Tensor:
        """`(d, d)`: the chance that i comes before j, which is `w_i / (w_i + w_j)` where nothing is certain.

        It does so when the highest key among both their followers is only i's, or is shared and i wins the tie.
        """
        leads = self.leads.to(scores)
        weighted = leads * scores.softmax(0)
        own, shared = weighted @ (1 - leads).T, weighted @ leads.T
        return (own + shared * (self.tie_break[:, None] > self.tie_break)) / (own + own.T + shared)
