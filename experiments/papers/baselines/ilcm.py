"""ILCM (Brehmer, de Haan, Lippe and Cohen 2022): an autoencoder of pairs whose latents are the SCM's noise.

An intervention on variable i changes only the noise `e_i`, to whatever gives the new value. The solution function
`z_i = s_i(e_i; other noise)` is a conditional affine flow, and a set `z_i` is a standard Gaussian:

    p(e, e', I) = p(I) N(e) prod_{j != I} delta(e'_j - e_j) N(s_I(e'_I; e)) |ds_I / de'_I|
"""

import math

import torch
from torch import Tensor, nn

from baselines.networks import Perceptron, log_normal, train

PLAIN_UNTIL, UNCONDITIONAL_UNTIL, UNORDERED_UNTIL = 0.1, 0.4, 0.8
"""The ends of the first three phases: a plain autoencoder, solutions that ignore the other noise, and then free ones.
In the last, each solution sees only the noise that comes before it in the order found so far."""
PLAIN_BETA = 0.01
LOG_DEVIATION = math.log(0.1)
"""Of the decoder."""
SOLUTION_HIDDEN = 16
LINEAR_GAIN = 4.0
"""A solution's linear part learns this much faster than the other layers, and its network this much slower."""
BALANCE = 5.0
"""The weight of the entropy of a batch's mean target, which keeps every latent in use."""


class Solutions(nn.Module):
    """The d solution functions, in one set of tensors. Noise is `(..., d)`."""

    sees: Tensor
    """`[source, child]`: whose noise each one takes."""

    def __init__(self, d: int) -> None:
        super().__init__()
        self.register_buffer("sees", torch.zeros(d, d))
        self.direct = nn.Parameter(torch.zeros(d, d))
        self.first = nn.Parameter(torch.randn(d, d, SOLUTION_HIDDEN) / d**0.5)
        self.first_bias = nn.Parameter(torch.randn(d, SOLUTION_HIDDEN))
        self.second = nn.Parameter(torch.zeros(d, SOLUTION_HIDDEN, 2))
        self.second_bias = nn.Parameter(torch.zeros(d, 2))

    def forward(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The shift and the log scale in `z = (e + shift) * scale`."""
        hidden = torch.einsum("ns,sch->nch", noise, self.first * self.sees[..., None]) + self.first_bias
        outputs = torch.einsum("nch,cho->nco", hidden.tanh(), self.second) / LINEAR_GAIN + self.second_bias
        shift, log_scale = outputs.unbind(-1)
        return shift + LINEAR_GAIN * noise @ (self.direct * self.sees), log_scale

    def solve(self, noise: Tensor) -> Tensor:
        shift, log_scale = self(noise)
        return (noise + shift) * log_scale.exp()

    @torch.no_grad()
    def order(self, noise: Tensor) -> list[int]:
        """Next comes the variable whose solution moves least when the noise of those still left is shuffled."""
        z, left, order = self.solve(noise), list(range(noise.shape[1])), []
        moves = torch.stack([(self.solve(_shuffled(noise, source)) - z).square().mean(0) for source in left])
        dependence = (moves / z.var(0)).fill_diagonal_(0)
        while left:
            order.append(left.pop(int(dependence[left][:, left].sum(0).argmin())))
        return order

    def keep_to(self, order: list[int]) -> None:
        position = torch.tensor(order).argsort()
        self.sees = (position[:, None] < position).to(self.sees)

    @torch.no_grad()
    def direct_effects(self, noise: Tensor) -> Tensor:
        """`(d, d)`: how far each mechanism moves, per unit that an earlier variable moves when it is shuffled."""
        z, effects = self.solve(noise), torch.zeros_like(self.sees)
        for source in range(z.shape[1]):
            changed, implied = _shuffled(z, source), noise
            for _ in range(z.shape[1]):  # each pass settles the noise of one more variable
                shift, log_scale = self(implied)
                implied = changed / log_scale.exp() - shift
            moved = (noise + shift) * log_scale.exp() - z
            effects[source] = moved.square().mean(0).sqrt() / (changed - z)[:, source].square().mean().sqrt()
        return effects * self.sees


class Ilcm(nn.Module):
    def __init__(self, columns: int, d: int) -> None:
        super().__init__()
        self.encoder, self.decoder, self.solutions = Perceptron(columns, d), Perceptron(d, columns), Solutions(d)
        self.log_spread = nn.Parameter(torch.full((d,), -3.0))
        self.sharpness = nn.Parameter(torch.zeros(2, d))

    def fit(self, pairs: Tensor, targets: Tensor | None, steps: int) -> "Ilcm":
        """`pairs` is `(2, n, D)`, before and after. With `targets`, `(n, d)` booleans, this is ILCM-GT."""
        d, ordered = len(self.log_spread), False

        def loss(rows: Tensor, progress: float) -> Tensor:
            nonlocal ordered
            if progress < PLAIN_UNTIL:
                return self._plain_loss(pairs[:, rows])
            if progress >= UNCONDITIONAL_UNTIL and not self.solutions.sees.any():
                self.solutions.sees = 1 - torch.eye(d, device=pairs.device)
            if progress >= UNORDERED_UNTIL and not ordered:
                self.solutions.keep_to(self.solutions.order(self.encoder(pairs[0]).detach()))
                ordered = True
            beta = min((progress - PLAIN_UNTIL) / PLAIN_UNTIL + PLAIN_BETA, 1)
            return self._loss(pairs[:, rows], None if targets is None else targets[rows], beta)

        train(self.to(pairs.device), loss, pairs.shape[1], steps)
        return self.requires_grad_(False)

    def target_log_chances(self, means: Tensor) -> Tensor:
        """`(n, d)`: the more that a noise changed within a pair, the likelier it is the target."""
        change = (means[1] - means[0]).abs()
        linear, quadratic = self.sharpness.exp()
        return (linear * change + quadratic * change.square()).log_softmax(1)

    def _plain_loss(self, pairs: Tensor) -> Tensor:
        means = self.encoder(pairs)
        noise = means + self.log_spread.exp() * torch.randn_like(means)
        return (self._misfit(pairs, noise) + PLAIN_BETA * (noise.square() / 2 - self.log_spread).sum(-1)).sum(0).mean()

    def _loss(self, pairs: Tensor, targets: Tensor | None, beta: float) -> Tensor:
        """Minus the ELBO, summed over the targets that the intervention encoder entertains."""
        means, d = self.encoder(pairs), len(self.log_spread)
        if targets is None:
            log_chances = self.target_log_chances(means)
            chances, is_target = log_chances.exp().T, torch.eye(d).to(means)[:, None]
            usage = chances.mean(1)
            of_targets = beta * (chances * log_chances.T).sum(0).mean() + BALANCE * (usage * usage.log()).sum()
        else:
            chances, is_target, of_targets = 1.0, targets.to(means)[None], 0.0

        # Noise that was left alone is one number for both rows: a random blend of their encodings.
        jitter = self.log_spread.exp() * torch.randn_like(means)
        shared = torch.lerp(means[0], means[1], torch.rand_like(means[0])) + jitter[0]
        own = means + jitter
        noise = torch.lerp(shared, own[:, None], is_target)
        # A solution does not see its own noise, so with one target a pair, one call serves every candidate.
        shift, log_scale = self.solutions(shared if targets is None else noise[1, 0])
        log_after = log_normal(own[1], -shift, -log_scale)
        divergence = (noise[0].square() / 2 - self.log_spread - is_target * (self.log_spread + log_after)).sum(-1)
        by_target = self._misfit(pairs[:, None], noise).sum(0) + beta * divergence
        return (chances * by_target).sum(0).mean() + of_targets

    def _misfit(self, x: Tensor, noise: Tensor) -> Tensor:
        return ((x - self.decoder(noise)) / math.exp(LOG_DEVIATION)).square().sum(-1) / 2


def _shuffled(rows: Tensor, column: int) -> Tensor:
    changed = rows.clone()
    changed[:, column] = rows[torch.randperm(len(rows)), column]
    return changed
