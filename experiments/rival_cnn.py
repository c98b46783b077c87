"""The simple rival for pictures: a three-layer convolutional network, regressed on the set values alone."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from biols.dataset import Dataset

STEPS, BATCH = 1000, 64


def train_rival(data: Dataset, seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """Returns the map from pictures to one feature for each variable."""
    torch.manual_seed(seed)
    mean, deviation = data.x.mean(0), data.x.std()

    def prepared(x: np.ndarray) -> torch.Tensor:
        return torch.tensor((x - mean) / deviation, dtype=torch.float32).permute(0, 3, 1, 2)

    is_labelled = data.targets.any(1)
    x, values = prepared(data.x[is_labelled]), torch.tensor(data.values[is_labelled] / np.nanstd(data.values)).float()
    layers: list[nn.Module] = []
    for inputs, outputs in ((x.shape[1], 16), (16, 32), (32, 32)):
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(128), nn.ReLU(), nn.Linear(128, values.shape[1]))
    network(x[:1])
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=STEPS)
    for batch in torch.randint(len(x), (STEPS, BATCH)):
        optimiser.zero_grad()
        (network(x[batch]) - values[batch].nan_to_num())[~values[batch].isnan()].square().mean().backward()
        optimiser.step()
        schedule.step()
    network.requires_grad_(False)
    return lambda pictures: torch.cat([network(part) for part in prepared(pictures).split(512)]).double().numpy()
