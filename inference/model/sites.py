"""The kinds of Pyro site that the story is told in. Each is one event, whatever its shape, and so needs no plate."""

from collections.abc import Sequence
from typing import Any

import pyro
from pyro import distributions as dist
from torch import Tensor

from biols.inference.model import priors
from biols.inference.model.distributions import SpikeAndSlab


def sample(name: str, distribution: Any, observed: Tensor | None = None) -> Tensor:
    return pyro.sample(name, distribution.to_event(), obs=observed)


def white(name: str, shape: Sequence[int], like: Tensor) -> Tensor:
    return sample(name, dist.Normal(like.new_zeros(shape), like.new_ones(())))


def choice(name: str, options: Tensor, log_chances: Tensor) -> Tensor:
    """The site holds the option's index."""
    return options[sample(name, dist.Categorical(logits=log_chances))]


def size(name: str, sizes: Sequence[float], chance: float, like: Tensor, absent: float = 0.0) -> Tensor:
    """With this `chance` any of the `sizes`. The site holds 0 for none."""
    return choice(name, like.new_tensor([absent, *sizes]), priors.absent_or_any(len(sizes), chance, like))


def flaw_rate(kind: str, possible: Tensor) -> Tensor:
    """`(d, ...)`: zero unless the system has this kind of flaw at all, and then one rate for the `possible` terms."""
    rest = priors.Sparsity.of(kind, possible.sum().double()).rest
    is_flawed = sample(f"has_{kind}", dist.Bernoulli(rest.new_tensor(priors.FLAW)))
    return possible * is_flawed * sample(f"{kind}_rate", dist.Beta(rest.new_ones(()), rest))


def sparse(kind: str, possible: Tensor, slab: Any) -> Tensor:
    """A flaw's terms: zero, or at the flaw's rate a draw from the `slab`."""
    return sample(kind, SpikeAndSlab(flaw_rate(kind, possible), slab))


def require(name: str, holds: Tensor) -> None:
    """A constraint, which the density keeps and forward sampling does not."""
    pyro.factor(name, holds.double().log().sum())
