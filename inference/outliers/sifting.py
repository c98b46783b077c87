"""The rows and columns that a fit uses, and the findings that name the others.

Which rows are outliers is settled by classification EM: the model is fitted without the rows that seem to be, every
row is then judged by that model, and the fit is repeated if a verdict changed.
"""

from dataclasses import replace
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from biols.dataset import Dataset, numbered
from biols.errors import listed
from biols.findings import Check, Finding, Kind
from biols.inference.algebra import affine
from biols.inference.data.rows import as_tensor
from biols.inference.outliers.columns import steady_columns
from biols.inference.outliers.judging import stray_cells
from biols.inference.outliers.screening import screen
from biols.inference.outliers.set_values import FEWEST_ZEROS, check_set_values
from biols.inference.posterior.posterior import Posterior
from biols.inference.readouts.contract import Reading
from biols.interventions import Interventions


class Sieve:
    def __init__(
        self, data: Dataset, done: Interventions[Tensor], columns: list[int] | None, suspects: Tensor, judged: int
    ) -> None:
        """`columns` are the variables' own, if they are observed directly.

        An earlier fit left `suspects` out, and found the others of the first `judged` rows sound.
        """
        x, self.experiment = (as_tensor(part, suspects.device) for part in (data.x, numbered(data.experiment)))
        x = x.flatten(1) if columns is None else x.flatten(1)[:, columns]
        scores, self.misfit, is_far = screen(x, done, self.experiment)
        usable = (self.misfit < 0.5) & ~is_far
        self.read_back, self.wrong_value, left_alone = check_set_values(scores, done, usable)
        self.stray = torch.zeros_like(done.value)
        """`(n, d)`: the probability that a variable left alone is an outlier, given its causes."""
        self.is_cleared = torch.zeros_like(is_far)
        """Judged sound by a fit without it. That is the fairer test, so the verdict stands."""
        # Once every variable can be read, the fit judges set values far better than the screen does.
        self.is_out = (self.misfit if judged else self._probability()) > 0.5
        self.is_out[judged:] |= is_far[judged:]
        self.is_out[suspects[suspects < len(x)]] = True
        self.zeros = left_alone.any(0).cpu().numpy()
        self.steady: list[int] = []
        if data.x.ndim == 2 and columns is None:
            rows = slice(None) if usable.all() else usable
            self.steady = steady_columns(x[rows], done[rows], self.experiment[rows]).tolist()
        self.done = done.only(~left_alone)
        self.data = _amended(data, self.done.free.cpu().numpy(), self.steady)

    @property
    def left_out(self) -> Tensor:
        return self.is_out.nonzero()[:, 0]

    def kept(self) -> Dataset:
        return self.data.take(~self.is_out.cpu().numpy()) if self.is_out.any() else self.data

    def judge(self, posterior: Posterior, reading: Reading) -> bool:
        """Judge every row by a fit to the `kept` ones. Returns whether any verdict changed."""
        z, evidence, done = self._latents(posterior, reading), posterior.evidence, self.done
        flags = [[verdict.identified, verdict.scale_known] for verdict in posterior.verdicts]
        identified, scale_known = torch.tensor(flags, device=z.device).T
        spread = (z - posterior.centre)[~self.is_out].abs_().nanmean(0) * 1.25
        weights = posterior.probabilities * posterior.edges.weight_mean * identified[:, None]
        residuals = z.addmm(z, weights, alpha=-1).where(identified & done.free, torch.nan)
        self.stray = stray_cells(residuals, self.experiment, spread, 1 + posterior.probabilities.sum(0))
        gaps = (done.value.clamp(evidence.visible_low, evidence.visible_high) - z).where(
            scale_known & done.known, torch.nan
        )
        wrong = stray_cells(gaps, self.experiment, spread, torch.full_like(spread, evidence.rows_to_identify - 3))
        self.wrong_value = wrong.where(scale_known, self.wrong_value)
        self.read_back = z.where(scale_known, self.read_back)
        if identified.all():
            self.is_cleared |= self.is_out & (self._probability() <= 0.5)
        return not torch.equal(self._probability() > 0.5, self.is_out)

    def follow_verdicts(self) -> bool:
        """Returns whether the last fit held an outlier, and so is no sound start for the next."""
        was_out, self.is_out = self.is_out, self._probability() > 0.5
        return bool((self.is_out & ~was_out).any())

    def findings(self) -> list[Finding]:
        data, probability = self.data, self._probability().tolist() if self.is_out.any() else []
        found = [
            Finding(Kind.ZERO_FOR_LEFT_ALONE, name, 1.0, f"do({name}) {ZEROS}")
            for name in compress(data.names, self.zeros)
        ]
        found += [
            Finding(Kind.COLUMN_LEFT_OUT, data.columns[index] if data.columns else f"x[{index}]", 1.0, STEADY)
            for index in self.steady
        ]
        return found + [
            Finding(Kind.ROW_LEFT_OUT, _place(data, row), probability[row], self._cause(row))
            for row in self.left_out.tolist()
        ]

    def checks(self) -> list[Check]:
        """Zeros that may stand for "left alone", where the readout cannot tell."""
        all_set = self.done[self.done.targets.all(1)]
        zeros = (all_set.known & (all_set.value == 0)).sum(0)
        names = list(compress(self.data.names, (2 * zeros > max(len(all_set), 2 * FEWEST_ZEROS - 1)).tolist()))
        message = (
            f"{len(all_set):,} rows set every variable, mostly with 0 for {listed(names, 8)}, which says nothing about "
            'any edge: if 0 was typed for "left alone", leave those cells blank and tell the rows again.'
        )
        return [Check("zeros are meant", False, message)] if names else []

    def _probability(self) -> Tensor:
        sound = (1 - self.misfit) * ((1 - self.wrong_value) * (1 - self.stray)).prod(1)
        return (1 - sound) * ~self.is_cleared

    def _latents(self, posterior: Posterior, reading: Reading) -> Tensor:
        """`(n, d)`, NaN in the rows that cannot be read."""
        readout, latent_map = posterior.readout, posterior.latent_map
        assert readout is not None and latent_map is not None
        z, unread = torch.full_like(self.stray, torch.nan), self.misfit < 0.5
        if readout is reading.readout:
            read = affine(reading.features, latent_map.to_latents)
            z[~self.is_out] = read if reading.weights is None else read.where(reading.weights[:, None] > 0, torch.nan)
            unread &= self.is_out
        if unread.any():
            z[unread] = affine(
                readout.encode(as_tensor(self.data.x[unread.cpu().numpy()], z.device)), latent_map.to_latents
            )
        return z

    def _cause(self, row: int) -> str:
        if self.misfit[row] > 0.5:
            return "Its readout is no mixture of what the other rows show, as after a failed well or a stray number."
        if int(((self.wrong_value[row] > 0.5) | (self.stray[row] > 0.5)).sum()) > len(self.data.names) // 2 + 1:
            return "Most of its variables are far from where they should be, as after a failed well."
        if (wrong := self.wrong_value[row]).max() > 0.5:
            index = int(wrong.argmax())
            name, given, shown = self.data.names[index], self.done.value[row, index], self.read_back[row, index]
            return f"do({name}) is {given:g}, but the readout shows {name} at about {shown:.3g}."
        if (stray := self.stray[row]).max() > 0.5:
            return f"{self.data.names[int(stray.argmax())]} is far from where its causes put it."
        return "Its readout lies far from all the others."


ZEROS = (
    'is 0 in rows where the variable varies freely, so 0 was taken to mean "left alone". '
    "Leave the cell blank where a variable is left alone."
)
STEADY = (
    "It changes between experiments and hardly within them, as a barcode or a bath's temperature does, so it shows "
    "no variable. Name it in data.ignore."
)


def _amended(data: Dataset, is_free: np.ndarray, steady: list[int]) -> Dataset:
    """With these cells left alone, and these columns constant, which every readout ignores."""
    if (blank := is_free & data.targets).any():
        data = replace(data, values=np.where(blank, np.nan, data.values), targets=data.targets & ~blank)
    if steady:
        data = replace(data, x=data.x.copy())
        data.x[:, steady] = data.x[0, steady]  # a plug-in may refuse 0
    return data


def _place(data: Dataset, row: int) -> str:
    within = int((data.experiment[:row] == data.experiment[row]).sum())
    return data.place(row) or (f"{data.experiment[row]}, row {within}" if data.labelled[row] else f"row {row}")
