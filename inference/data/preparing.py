"""The readout as the model takes it: with its gaps drawn, and without what the named covariates add."""

from dataclasses import replace

from torch import Tensor

from biols.dataset import Dataset, numbered
from biols.inference.data.covariates import without_effects
from biols.inference.data.rows import as_tensor
from biols.inference.gaps import completed
from biols.interventions import Interventions


def prepared(
    data: Dataset, done: Interventions[Tensor], columns: list[int] | None, seed: int
) -> tuple[Dataset, Tensor | None]:
    """Also returns what each row is worth, if there were gaps. `columns` are the variables' own, if any."""
    device = done.value.device
    covariates, weights = as_tensor(data.covariate_design(), device), None
    if not data.has_gaps and not covariates.numel():
        return data, None
    x = as_tensor(data.x, device)
    if data.has_gaps:
        x, weights = completed(x, done, as_tensor(numbered(data.experiment), device), columns=columns, seed=seed)
    return replace(data, x=without_effects(x, covariates, done).cpu().numpy()), weights
