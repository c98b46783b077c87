"""What a screen's next condition would teach: about the responses, and about the edges that can be known."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.special import entr

from biols.acquisition.strategies.reasons import leading_edges, listed
from biols.design import DesignSpace
from biols.inference.algebra import eye
from biols.inference.forecasts.designs import Designs

if TYPE_CHECKING:
    from biols.inference import Posterior

UNTRIED = 1.0
"""The mean square response of a variable without rows, in noise variances: more than any that has some is in doubt."""


class ScreenGain:
    """Two shares are added: of the responses' posterior variance that a design removes, and of the edges' entropy.

    Both follow the regression's covariance, so targets that have only been run together are run apart. Every response
    is measured against the controls, so those earn a part of the first share.
    """

    def __init__(self, posterior: "Posterior", space: DesignSpace, pending: Designs) -> None:
        assert posterior.screen is not None
        responses, ones = posterior.screen.responses, torch.ones_like(posterior.scale)
        self.names, self.misfit = posterior.names, posterior.screen.misfit
        self.is_knock, self.is_shift = (
            ones.new_tensor([each.action == action for each in space.limits]) > 0 for action in ("knock", "shift")
        )
        self.is_untried = posterior.clamped_rows == pending.rows @ pending.targets.double()
        self.centre, self.unit = (
            ones.new_tensor(each / 2) for each in (space.high + space.low, space.high - space.low)
        )
        self.doubt, self.scatter, self.told_controls = UNTRIED * ones, ones, 0 * ones.sum()
        information = eye(len(ones), ones)
        if responses is not None:
            self.doubt = responses.reported(responses.deviation).double().square().mean(1)
            self.doubt = self.doubt.masked_fill(self.is_untried, UNTRIED)
            self.scatter, self.told_controls = responses.scatter.clamp(min=1), responses.control_rows
            self.centre = responses.centre.where(responses.has_term[1], self.centre)
            self.unit = responses.unit.where(responses.has_term[1], self.unit)
            information = information + responses.information
        self.told_noise = torch.linalg.inv(information).diagonal()
        self.controls = self.told_controls + pending.control_rows.sum()
        rows, mean, variance = self._terms(pending)
        self.covariance = torch.linalg.inv(information + mean.T @ (rows[:, None] * mean) + (rows @ variance).diag())

        known, probability = posterior.identified, posterior.probabilities
        self.stakes = (entr(probability) + entr(1 - probability)) * (known & known[:, None])
        self.push = posterior.screen.push

    def score(self, designs: Designs) -> Tensor:
        parts = map(self._gains, designs.batches(len(self.names) * designs.slots.shape[1]))
        gains = [
            responses.sum(1) + (settled @ self.stakes * is_shown).sum(1) + controls
            for responses, settled, is_shown, controls in parts
        ]
        return torch.cat(gains) / designs.cost

    def explain(self, chosen: Designs) -> str:
        (responses,), (settled,), (is_shown,), _ = self._gains(chosen)
        targets, edges = chosen.targets[0], settled[:, None] * self.stakes * is_shown
        if not targets.any():
            return "Every response is measured against the controls, and more of those would help most."
        if (new := targets & self.is_untried).any():
            return f"No results show yet what {self._listed(new)} {'do' if new.sum() > 1 else 'does'}."
        if edges.sum() > responses.sum():
            return f"It should confirm or rule out {leading_edges(edges, self.names)}."
        return f"It narrows the responses to {self._listed(targets)}, where rows help most."

    def _listed(self, mask: Tensor) -> str:
        return listed([self.names[index] for index in mask.nonzero()[:, 0].tolist()])

    def _terms(self, designs: Designs) -> tuple[Tensor, Tensor, Tensor]:
        """What the rows are worth, `(c,)`, and the `(c, d)` means and variances of each variable's term in them."""
        is_dosed, unit = ~self.is_knock & (self.unit > 0), self.unit.where(self.unit > 0, 1.0)
        mean = ((designs.mean - self.centre) / unit).where(is_dosed, 1.0) * designs.targets
        variance = (designs.deviation / unit).square() * (is_dosed & designs.targets)
        return designs.rows / (designs.targets * self.scatter).amax(1).clamp(min=1), mean, variance

    def _noise_after(self, designs: Designs) -> Tensor:
        """`(c, d)`: the variance of each term's estimate, by Woodbury's identity."""
        (rows, mean, variance), slots = self._terms(designs), designs.slots
        mean, variance = mean.gather(1, slots), variance.gather(1, slots)
        added = rows[:, None, None] * (mean[..., None] * mean[:, None] + variance.diag_embed())
        shared, own = self.covariance[slots], self.covariance[slots[..., None], slots[:, None]]
        removed = torch.linalg.solve(eye(slots.shape[1], own) + added @ own, added) @ shared
        return (self.covariance.diagonal() - (shared * removed).sum(1)).clamp(min=1e-300)

    def _gains(self, designs: Designs) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """`(c, d)` by response and by an edge's source, whose causes each design shows, and `(c,)` of the controls."""

        def response_doubt(noise: Tensor, controls: Tensor) -> Tensor:
            """It falls as the root of the noise: shrinkage has already removed what is plainly nothing."""
            ratio = (noise + 1 / (controls + 1)) / (self.told_noise + 1 / (self.told_controls + 1))
            return self.doubt / self.doubt.sum().clamp(min=1e-300) * ratio.sqrt()

        def edge_doubt(noise: Tensor) -> Tensor:
            """So does the share of a source's weights that are too small to be told from none."""
            later, now = (each / (each + self.push.square()) + self.misfit for each in (noise, self.told_noise))
            return (later / now).sqrt() / (self.stakes.sum() + 1)

        noise, after = self.covariance.diagonal(), self._noise_after(designs)
        before, new_controls = response_doubt(noise, self.controls), designs.control_rows
        controls = (before - response_doubt(noise, self.controls + new_controls[:, None])).sum(1)
        return (
            before - response_doubt(after, self.controls),
            edge_doubt(noise) - edge_doubt(after),
            ~designs.targets | self.is_shift,
            controls.where(self.controls > 0, 2.0 * (new_controls > 0)),  # more than both shares: they come first
        )
