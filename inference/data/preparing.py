"""The readout as the model takes it: with its gaps drawn, and without what the named covariates add."""

from dataclasses import replace

import torch
from torch import Tensor

from biols.dataset import Dataset, numbered
from biols.inference.data.covariates import adjusted
from biols.inference.data.rows import as_tensor
from biols.inference.gaps import complete


def prepared(
    data: Dataset, columns: list[int] | None, seed: int, device: torch.device
) -> tuple[Dataset, Tensor | None]:
    """Also returns what each row is worth, if there were gaps. `columns` are the variables' own, if any."""
    covariates, weights = as_tensor(data.covariate_design(), device), None
    if not data.has_gaps and not covariates.numel():
        return data, None
    x, values, targets = (as_tensor(part, device) for part in (data.x, data.values, data.targets))
    if data.has_gaps:
        x, weights = complete(
            x, values, targets, as_tensor(numbered(data.experiment), device), columns=columns, seed=seed
        )
    return replace(data, x=adjusted(x, covariates, values, targets).cpu().numpy()), weights
