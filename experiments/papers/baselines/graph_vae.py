"""GraphVAE (He, Gong, Marino, Mori and Lehrmann 2019), and the VAE (Kingma and Welling 2014) that it is without edges.

The latent nodes have a fixed order, and a Bernoulli gate for each forward pair. A node's prior is a network of its
gated parents. Its posterior is that prior times a Gaussian from the row, so both share one structure.
"""

import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from baselines.networks import HIDDEN, Perceptron, log_normal, train

LAST_TEMPERATURE = 0.1
GATE_GAIN = 10.0
"""Makes the gates learn this much faster than the networks, so that they can settle near 0 or 1."""
WARM_UP = 0.2
"""The share of training over which the KL term grows to its full weight."""


class GraphVae(nn.Module):
    def __init__(self, columns: int, nodes: int, *, edges: bool, width: int = 1, binary: bool = False) -> None:
        """`width` is the size of one node. With `binary` the rows are zeros and ones, and otherwise Gaussian."""
        super().__init__()
        self.nodes, self.width, self.binary = nodes, width, binary
        self.encoder, self.decoder = Perceptron(columns, 2 * nodes * width), Perceptron(nodes * width, columns)
        self.log_deviation = nn.Parameter(torch.full((columns,), -1.0))
        self.gates = nn.Parameter(torch.zeros(nodes, nodes))
        self.priors = nn.ModuleList(
            nn.Sequential(nn.Linear(node * width, HIDDEN), nn.ELU(), nn.Linear(HIDDEN, 2 * width))
            for node in range(1, nodes if edges else 1)
        )

    def fit(self, x: Tensor, steps: int) -> "GraphVae":
        """Binary rows may be given as chances, and are then drawn afresh for every batch."""

        def loss(rows: Tensor, progress: float) -> Tensor:
            batch = x[rows].bernoulli() if self.binary else x[rows]
            return -self.elbo(batch, LAST_TEMPERATURE**progress, min(progress / WARM_UP, 1)).mean()

        train(self.to(x.device), loss, len(x), steps)
        return self

    def edge_probabilities(self) -> Tensor:
        return (GATE_GAIN * self.gates.detach()).sigmoid().triu(1) * bool(self.priors)

    def elbo(self, x: Tensor, temperature: float = 1e-6, divergence_weight: float = 1.0) -> Tensor:
        """`(n,)`, each row under its own Gumbel-softmax draw of the gates."""
        z, divergence = self.encode(x, temperature)
        decoded = self.decoder(z)
        if self.binary:
            fit = -binary_cross_entropy_with_logits(decoded, x, reduction="none")
        else:
            fit = log_normal(x, decoded, self.log_deviation)
        return fit.sum(1) - divergence_weight * divergence

    def encode(self, x: Tensor, temperature: float = 1e-6) -> tuple[Tensor, Tensor]:
        """A draw of the latents, and the sum of each node's KL divergence given its parents."""
        mean, raw_precision = self.encoder(x).chunk(2, 1)
        precision = raw_precision.clamp(max=12).exp()
        roots = (self.nodes - len(self.priors)) * self.width
        zero = torch.zeros_like(mean[:, :roots])
        z, divergence = _fuse(mean[:, :roots], precision[:, :roots], zero, zero + 1)
        for node, prior in enumerate(self.priors, start=1):
            noise = torch.rand(len(x), node, device=x.device).logit(1e-6)
            gates = ((GATE_GAIN * self.gates[:node, node] + noise) / temperature).sigmoid()
            prior_mean, raw = prior(z * gates.repeat_interleave(self.width, 1)).chunk(2, 1)
            own = slice(node * self.width, (node + 1) * self.width)
            drawn, extra = _fuse(mean[:, own], precision[:, own], prior_mean, softplus(raw) + 1e-3)
            z, divergence = torch.cat([z, drawn], 1), divergence + extra
        return z, divergence


def _fuse(mean: Tensor, precision: Tensor, prior_mean: Tensor, prior_deviation: Tensor) -> tuple[Tensor, Tensor]:
    """A draw from the precision-weighted product of the two Gaussians, and that product's divergence from the prior."""
    total = precision + prior_deviation**-2
    posterior = Normal(torch.lerp(prior_mean, mean, precision / total), total.rsqrt(), validate_args=False)
    return posterior.rsample(), kl_divergence(posterior, Normal(prior_mean, prior_deviation, False)).sum(1)
