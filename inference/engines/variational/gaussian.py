"""The thesis's diagonal Gaussian, over the weights or over the log noise."""

import pyro
import pyro.distributions as dist
from torch import Tensor, nn

FIRST_LOG_DEVIATION = -3.0


class DiagonalGaussian(nn.Module):
    def __init__(self, site: str, prior: dist.TorchDistribution, start: Tensor) -> None:
        super().__init__()
        self.site, self.prior = site, prior
        self.mean = nn.Parameter(start.clone())
        self.log_deviation = nn.Parameter(start.new_full(start.shape, FIRST_LOG_DEVIATION))

    def guide(self, draws: int) -> Tensor:
        return pyro.sample(self.site, dist.Normal(self.mean.expand(draws, *self.mean.shape), self.log_deviation.exp()))

    def model(self) -> Tensor:
        return pyro.sample(self.site, self.prior)

    def moments(self) -> tuple[Tensor, Tensor]:
        return self.mean, self.log_deviation.exp()
