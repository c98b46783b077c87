"""The model run forwards from posterior draws, to predict, and backwards from new rows, to read them."""

import torch
from torch import Tensor

from biols.inference.algebra import affine
from biols.inference.gaps import fill
from biols.inference.mechanisms.flaws import Flaws, Shocks, simulate
from biols.inference.posterior.parts import Draws, Evidence, LatentMap
from biols.inference.randomness import Randomness
from biols.inference.readouts.contract import Readout
from biols.interventions import Interventions


def predict_latents(
    draws: Draws, actuator: Tensor, done: Interventions[Tensor], random: Randomness
) -> tuple[Tensor, Tensor]:
    """The variables and their readings. Rows are dealt out to the draws in turn, so none needs a matrix of its own."""
    n, d = done.value.shape
    draws = draws.take(random.uniform(len(draws.weights)).argsort()[: max(n, 1)])
    flaws, p = draws.flaws or Flaws.none(draws.noise, actuator), len(draws.weights)
    dealt = done.map(lambda part: torch.cat([part, part.new_zeros(-n % p, d)]).view(-1, p, d).transpose(0, 1))
    tails = flaws.tails[:, None, None].expand(-1, dealt.value.shape[1], 1)
    shocks = random.normal(3, *dealt.value.shape) * random.gamma(tails / 2, tails / 2 - 1).rsqrt()
    z, readings = simulate(draws.mechanisms, flaws, dealt, Shocks(*shocks))
    return z.transpose(0, 1).reshape(-1, d)[:n], readings.transpose(0, 1).reshape(-1, d)[:n]


def predict_readouts(readout: Readout, latent_map: LatentMap, readings: Tensor, random: Randomness) -> Tensor:
    features = affine(readings, latent_map.to_features)
    expected = readout.decode(features + random.normal(*features.shape) @ latent_map.nuisance)
    return expected.addcmul(readout.deviation(), random.normal(*expected.shape))


def read_latents(readout: Readout, latent_map: LatentMap, evidence: Evidence, x: Tensor) -> Tensor:
    """A gap takes the value that the rest of its row suggests, unless it is a variable's own cell: that stays NaN."""
    is_gap = ~x.isfinite()
    if not is_gap.any():
        return affine(readout.encode(x), latent_map.to_latents)
    middle = affine(evidence.centre[None], latent_map.to_features)
    steps = torch.cat([(evidence.high - evidence.low)[:, None] / 4 * latent_map.to_features[:-1], latent_map.nuisance])
    loadings = (readout.decode(middle + steps) - readout.decode(middle - steps)) / 2
    x = fill(x, readout.decode(middle)[0], loadings, readout.deviation())
    z = affine(readout.encode(x), latent_map.to_latents)
    return z.where(readout.encode(x) == readout.encode(x + is_gap * (1 + x.abs())), torch.nan) if readout.direct else z
