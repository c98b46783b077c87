"""The prior on each term's size, given that it is there, as a Gaussian fitted at the present parameters."""

from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import eye, reachable
from biols.inference.engines.laplace.likelihood import Likelihood
from biols.inference.engines.laplace.set_scatter import SetScatter
from biols.inference.engines.laplace.terms import KINDS
from biols.inference.mechanisms.curves import SHAPES
from biols.inference.mechanisms.nonlocal_prior import log_acceptance, log_normaliser, width_prior
from biols.inference.model import priors
from biols.inference.model.graphs import EdgeOdds

FLAT = 1e3


class Setting(NamedTuple):
    """What holds throughout one search."""

    edges: EdgeOdds
    reading_error: Tensor
    """`(d,)`: the deviation of what the readout may get wrong systematically."""
    dispersion: Tensor
    """`(d,)`: how many times its sampling variance that error gives each variable's terms."""


class Slabs:
    """Vectors over all terms, on the chart."""

    def __init__(self, now: Likelihood, present: Tensor, setting: Setting) -> None:
        layout, sample = now.layout, now.sample
        self.present = present
        self.mean, self.deviation, self.dip = layout.filled(0.0), layout.filled(FLAT), layout.filled(0.0)
        self.support = layout.filled(0.0)
        """The log Bayes factor that a set variable's own scatter gives its leak or its blur."""
        self.allowed = layout.filled(True)
        self.variance = now.at["variance"].clamp(min=priors.FINEST_CLAMP**2)
        self.known, self.unknown = sample.counts @ sample.known, sample.counts @ sample.unknown
        self.free = sample.counts @ (1 - now.is_set)
        self.spread = (sample.readings.square().sum((0, 1)) / sample.counts.sum()).maximum(self.variance).sqrt()
        self.value_spread = (sample.values.square().sum((0, 1)) / self.known.clamp(min=1)).sqrt()
        self._size(now, present)
        self._allow(now, present, setting)
        self.scatter = SetScatter(now, setting.reading_error)
        for name in ("leak", "blur"):
            for vector, part in zip(
                (self.mean, self.deviation, self.support), self.scatter.slab(name)[:3], strict=True
            ):
                layout.split(vector)[name][:] = part
        self.mean, self.deviation = now.chart.slab(self.mean, self.deviation)
        self.certain = self.allowed & (layout.kind >= KINDS["unmixing"])
        """The terms that are there in any case."""
        certain, allowed = layout.split(self.certain), layout.split(self.allowed)
        certain["weights"][:] = setting.edges.required
        certain["gain"][:] = allowed["gain"] & sample.is_mixed  # behind a readout, it is the variable's scale

    def log_density(self, vector: Tensor, present: Tensor) -> float:
        return -float(((vector - self.mean) / self.deviation).square_() @ present.double()) / 2

    def _size(self, now: Likelihood, present: Tensor) -> None:
        deviation, dip = now.layout.split(self.deviation), now.layout.split(self.dip)
        noise, weights, edges = self.variance.sqrt(), now.at["weights"], now.layout.split(present)["weights"]
        shape, rate = priors.ridge_given(self.spread, edges, weights, noise)
        deviation["weights"][:] = noise * (rate / shape).sqrt()[:, None]
        widths, log_prior = (part.double() for part in width_prior(noise.device))
        beta = (weights / deviation["weights"])[edges][:, None]
        fit = (log_acceptance(beta.square(), 1 / now.sample.counts.sum(), widths) - log_normaliser(widths)).sum(0)
        dip["weights"][:] = ((fit + log_prior).softmax(0) @ widths.log()).exp()

        decay = priors.BEND_DECAY ** torch.arange(SHAPES, device=noise.device).double()
        deviation["bends"][:] = priors.BEND_SIZE * decay.repeat(len(noise)).outer(noise)
        deviation["hidden"][:] = priors.HIDDEN_CORRELATION * noise.outer(noise)
        deviation["off_target"][:] = priors.OFF_TARGET_SIZE * deviation["weights"]
        for name in ("bends", "hidden", "off_target"):
            dip[name][:] = priors.FLAW_DIP
        deviation["gain"][:] = priors.MISCALIBRATION * (self.spread / self.value_spread.clamp(min=1e-6)).clamp(min=1)
        deviation["unmixing"][:] = 1.0
        for name in ("variance", "actuator", "spread"):
            deviation[name][:] = FLAT * self.spread.square()

    def _allow(self, now: Likelihood, present: Tensor, setting: Setting) -> None:
        allowed, is_free = now.layout.split(self.allowed), 1 - now.is_set
        others = ~eye(now.layout.d, is_free).bool()
        acts, is_ranged = others & (self.free > 0), self.value_spread > 1e-6
        allowed["weights"][:] = acts & ~setting.edges.forbidden
        # Only a bend's mean slope enters the determinant, which is too little to judge one that closes a loop.
        leads_back = reachable(now.layout.joined(present)).T & ~now.layout.split(present)["weights"]
        allowed["bends"][:] = (allowed["weights"] & ~leads_back).repeat_interleave(SHAPES, 0)
        allowed["hidden"][:] = (is_free.T @ is_free > 0).triu(1)
        allowed["off_target"][:] = acts & (is_ranged & (self.free > 0))[:, None]  # a pure knob has only effects
        allowed["leak"][:] = (self.known + self.unknown > 0) & (self.free > 0)
        allowed["gain"][:] = is_ranged
        allowed["unmixing"][:] = others & now.sample.is_mixed
        allowed["actuator"][:] = allowed["origin"][:] = self.known > 0
        allowed["spread"][:] = self.unknown > 0
        allowed["variance"][:] = allowed["intercept"][:] = self.free > 0
