"""The readout as the model takes it: with its gaps drawn, and without what the named covariates add."""

from dataclasses import replace
from math import inf

from torch import Tensor

from biols.dataset import Dataset, numbered
from biols.inference.data.covariates import without_effects
from biols.inference.data.rows import as_tensor
from biols.inference.gaps import completed
from biols.interventions import Interventions


def prepared(
    data: Dataset, done: Interventions[Tensor], columns: list[int] | None, seed: int, *, keep_positive: bool
) -> tuple[Dataset, Tensor | None]:
    """Also returns what each row is worth, if there were gaps. `columns` are the variables' own, if any.

    Both steps are linear, and may make a positive column negative. `keep_positive` stops at half of its least measured
    value, for a plug-in that takes a logarithm.
    """
    device = done.value.device
    covariates, weights = as_tensor(data.covariate_design(), device), None
    if not data.has_gaps and not covariates.numel():
        return data, None
    x = told = as_tensor(data.x, device)
    if data.has_gaps:
        x, weights = completed(x, done, as_tensor(numbered(data.experiment), device), columns=columns, seed=seed)
    x = without_effects(x, covariates, done)
    if keep_positive:
        least = told.nan_to_num(inf, inf, inf).amin(0)
        x = x.maximum((least / 2).where((least > 0) & (least < inf), -inf))
    return replace(data, x=x.cpu().numpy()), weights
