"""The readout of variables that are observed directly."""

import torch

from biols.inference.readouts.contract import Reading, ReadoutData
from biols.inference.readouts.linear import LinearReadout


class IdentityReadout(LinearReadout):
    kind, direct, reach = "identity", True, 2.0

    @classmethod
    def fit_columns(cls, data: ReadoutData, columns: list[int]) -> Reading:
        """The variables are these columns; any others are predicted from them."""
        x, d = data.x.flatten(1).double(), len(columns)
        readout = cls(shape=[x.shape[1]], features=d, device=x.device)
        readout.projection[columns, range(d)] = 1.0
        z = x[:, columns]
        centred = z - z.mean(0)
        standardiser = 1 / centred.norm(dim=0).clamp(min=1e-300)
        loadings = standardiser[:, None] * torch.linalg.pinv(centred * standardiser) @ (x - x.mean(0))
        loadings[:, columns] = readout.projection[columns].T
        readout.loadings, readout.mean = loadings, x.mean(0) - z.mean(0) @ loadings
        readout.noise = (x - readout.decode(z)).square().mean(0).sqrt()
        return Reading(readout, z)
