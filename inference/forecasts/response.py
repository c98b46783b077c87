"""What the latents will do under a design, in closed form."""

from dataclasses import replace

import torch
from torch import Tensor

from biols.inference.algebra import eye
from biols.inference.forecasts.designs import Designs, Variation
from biols.inference.posterior.parts import Draws

BEND_PASSES = 4


def spread_draws(draws: Draws, count: int) -> Draws:
    """At most `count`, evenly spaced so that they come from many chains."""
    total = len(draws.weights)
    places = torch.linspace(0, total - 1, min(count, total), dtype=torch.float64, device=draws.weights.device)
    return draws.take(places.round().long())


def straightened(draws: Draws) -> Draws:
    """With each bent edge at its mean slope."""
    flaws = draws.flaws
    return replace(draws, flaws=flaws and replace(flaws, bends=flaws.bends[:, :0], bent=flaws.bent[:0]))


class Response:
    """The mean and variance of `m` contrasts `y = z r` under each of `p` draws; `contrasts` is `(p, d, m)` or `(d, m)`.

    The latents are `z = e T`, with `T` the total effects once the clamps have cut what they cut, and `e` the inputs:
    the set values, the intercepts and the noise. A design costs `d^2 m` alone, but only `m` as a variation of a base
    design. Setting `i` to `v` turns the base's `y` into `y + (v - z_i) g`, with `g = (T r)_i` under an ideal clamp.
    """

    def __init__(self, draws: Draws, contrasts: Tensor) -> None:
        self.draws, self.flaws = draws, draws.flaws
        self.contrasts = contrasts.expand(len(draws.weights), -1, -1).contiguous()
        self.identity = eye(draws.noise.shape[1], contrasts)
        self.hold = 1 - self.flaws.leak if self.flaws else torch.ones_like(draws.noise)
        self.noise_root = self.flaws.noise_root(draws.noise) if self.flaws else None
        self.is_bent = bool(self.flaws and len(self.flaws.bent))

    def moments(self, designs: Designs) -> tuple[Tensor, Tensor]:
        """Two `(c, p, m)` tensors."""
        if designs.variation is not None and not self.is_bent:
            return self._of_variation(designs.variation)
        numbers_each = max(self.contrasts.numel(), self.draws.weights.numel())
        means, variances = zip(*map(self._of_any, designs.batches(numbers_each)), strict=True)
        return torch.cat(means), torch.cat(variances)

    def total(self, designs: Designs) -> Tensor:
        """`(c, p, d, d)`: `T`."""
        return self._solve(designs, self.draws.weights, self.identity)

    def _solve(self, designs: Designs, weights: Tensor, columns: Tensor) -> Tensor:
        cut = self.identity - weights * (1 - self.hold * designs.targets[:, None])[:, :, None]
        return torch.linalg.solve_ex(cut, columns.expand(*cut.shape[:2], -1, -1)).result

    def _sources(self, designs: Designs, intercept: Tensor, loading: Tensor) -> tuple[Tensor, Tensor]:
        """For `(c, p, d, m)` loadings `T r`: the means, and what each independent source of variation adds."""
        targets, mean, deviation = (part[:, None] for part in (designs.targets, designs.mean, designs.deviation))
        if self.flaws is None or self.noise_root is None:
            inputs, spread = mean.where(targets, intercept), deviation.where(targets, self.draws.noise)
            return (inputs[:, :, None] @ loading).squeeze(2), spread[..., None] * loading
        held = (self.hold * targets)[..., None]
        natural = (1 - held) * loading
        aside = self.flaws.off_target @ natural
        means = intercept[..., None, :] @ natural + mean[:, :, None] @ (held * loading + aside)
        means = means - (targets * self.flaws.centre)[:, :, None] @ aside
        return means.squeeze(2), torch.cat(
            [self.noise_root @ natural, deviation[..., None] * (held * loading + aside)], 2
        )

    def _of_any(self, designs: Designs) -> tuple[Tensor, Tensor]:
        weights, intercept = self._linearised(designs)
        mean, sources = self._sources(designs, intercept, self._solve(designs, weights, self.contrasts))
        return mean, sources.square().sum(2)

    def _linearised(self, designs: Designs) -> tuple[Tensor, Tensor]:
        """Each bend as the straight line that fits it best where the design puts its source, taken as Gaussian."""
        flaws, weights, intercept = self.flaws, self.draws.weights, self.draws.intercept
        for _ in range(BEND_PASSES * self.is_bent):
            assert flaws is not None
            source, target = self.identity[flaws.bent.T]
            mean, sources = self._sources(designs, intercept, self._solve(designs, weights, source.T))
            curves = flaws.curves.expected(mean, (sources.square().sum(2) + 1e-24).sqrt())
            level, slope = ((part * flaws.bends).sum(-1) for part in curves)
            weights = self.draws.weights + (source.T * slope[:, :, None]) @ target
            intercept = self.draws.intercept + (level - slope * mean) @ target
        return weights, intercept

    def _of_variation(self, variation: Variation) -> tuple[Tensor, Tensor]:
        """`y` gains `v g - w h`, where `w` is what the variable was: its base value if set, and otherwise itself."""
        base, variable = variation.base, variation.variable
        total = self.total(base)
        old_mean, sources = (part[0] for part in self._sources(base, self.draws.intercept, total))
        total, covariance = total[0], sources.mT @ sources
        mean, cross = old_mean[:, None] @ self.contrasts, covariance @ self.contrasts
        variance, old_variance = (cross * self.contrasts).sum(1, True), covariance.diagonal(0, 1, 2)
        new = old = total @ self.contrasts
        shift = None
        if self.flaws is not None:
            is_set = base.targets[0]
            round_loops = (total.diagonal(0, 1, 2) - 1).masked_fill(is_set, 0.0)
            direct = old * (self.hold / (1 + self.hold * round_loops))[..., None]
            spilled = (self.flaws.off_target * (1 - self.hold * is_set)[:, None]) @ total
            aside = spilled @ self.contrasts - spilled.diagonal(0, 1, 2).masked_fill(is_set, 0.0)[..., None] * direct
            new, shift = direct + aside, aside * (self.flaws.centre * ~is_set)[:, None]
            old = new.where(is_set[:, None], direct)
            old_mean, old_variance = (
                base.mean.where(is_set, old_mean),
                base.deviation.square().where(is_set, old_variance),
            )
            cross = (old_variance[..., None] * new).where(is_set[:, None], cross)
        # What does not depend on the new value is formed once for each variable.
        mean = mean - old * old_mean[..., None] if shift is None else mean - old * old_mean[..., None] - shift
        variance = variance + old * (old * old_variance[..., None] - 2 * cross)
        g = new.index_select(1, variable)
        mean = mean.index_select(1, variable).addcmul_(g, variation.mean[:, None])
        variance = variance.index_select(1, variable).addcmul_(g.square(), variation.deviation.square()[:, None])
        return mean.transpose(0, 1), variance.clamp_(min=0).transpose(0, 1)
