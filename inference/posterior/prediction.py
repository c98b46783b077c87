"""Predictions under an intervention: the Pyro model, run forwards from posterior draws."""

import torch
from torch import Tensor

from biols.inference.algebra import affine
from biols.inference.mechanisms.linear import Mechanisms
from biols.inference.model.scm import IntervenedSCM, draw_latents, draw_readout
from biols.inference.posterior.posterior import LatentMap, Posterior
from biols.inference.randomness import seeded
from biols.inference.readouts.contract import Readout
from biols.interventions import Interventions


def predict_latents(posterior: Posterior, values: Tensor, seed: int) -> Tensor:
    with seeded(seed, values.device):
        return _latents(posterior, values)


@torch.no_grad()
def predict_readouts(
    posterior: Posterior, readout: Readout, latent_map: LatentMap, values: Tensor, seed: int
) -> Tensor:
    with seeded(seed, values.device):
        features = affine(_latents(posterior, values), latent_map.to_features)
        expected = readout.decode(features + torch.randn_like(features) @ latent_map.nuisance)
        return draw_readout(expected, readout.deviation().clamp(min=1e-30))


def _latents(posterior: Posterior, values: Tensor) -> Tensor:
    """Rows are dealt out to the draws in turn, so that no row needs a matrix of its own."""
    n, d = values.shape
    chosen = torch.randperm(len(posterior.weights), device=values.device)[: max(n, 1)]
    dealt = torch.nn.functional.pad(values, (0, 0, 0, -n % len(chosen))).view(-1, len(chosen), d).transpose(0, 1)
    mechanisms = Mechanisms(posterior.weights[chosen], posterior.intercept[chosen], posterior.noise[chosen])
    done = Interventions((~dealt.isnan()).to(torch.int8), dealt.nan_to_num(), ~dealt.isnan())
    return draw_latents(IntervenedSCM(mechanisms, done, posterior.evidence.actuator)).transpose(0, 1).reshape(-1, d)[:n]
