"""From data to a trained neural readout, from nothing or from the last round's."""

import copy

import torch
from torch import Tensor

from biols.inference.neural.compression import evenly, principal_directions
from biols.inference.neural.decoder import Decoder, affine, least_squares, with_ones
from biols.inference.neural.inversion import first_guess
from biols.inference.neural.labels import Labels
from biols.inference.neural.readouts import INVERSION_STEPS, MlpReadout
from biols.inference.neural.training import Schedule, Trainer
from biols.inference.randomness import Randomness

HELD_OUT_EVERY = 16
CORE_ROWS, CORE_ROWS_PER_LATENT = 1500, 75
MOST_TRAINING_ROWS = 16384
RATE, DECAY, FEW_ROWS = 0.02, 0.016, 2000
"""The step size and weight decay for few rows. Both fall as rows are added: they are the network's prior."""
STEPS = 1.0
POLISH = 0.3
WIDTH = 160


def held_out(rows: int, device: torch.device) -> Tensor:
    """Rows that no round trains on, so that the error measured on them is honest."""
    return torch.arange(rows, device=device) % HELD_OUT_EVERY == HELD_OUT_EVERY // 2


def train_afresh(
    kind: type[MlpReadout], x: Tensor, labels: Labels, curved: bool, rank: int, random: Randomness
) -> tuple[MlpReadout, Trainer]:
    """`rank` is how many linear components stand above the noise."""
    (values, labelled), (n, d) = labels, labels.values.shape
    width, codes = (max(WIDTH, 4 * d), max(128, 3 * d)) if curved else (0, rank + 8)
    readout = kind(shape=list(x.shape[1:]), latents=d, width=width, codes=codes, rows=0, first_rows=n).to(x.device)
    usable = (~held_out(n, x.device)).nonzero()[:, 0]
    core = usable[_most_set(~values[usable].isnan() & labelled, random)]
    readout.compression.fit(x, core)
    code = readout.compression.compress(x)
    readout.decoder = Decoder(d, width, code.shape[1]).to(x.device)
    readout.labelled = labelled
    readout.centre = values.nanmean(0).where(labelled, 0.0)
    readout.unit = (values - readout.centre).square().nanmean(0).sqrt().where(labelled, 1.0)

    z, error = _linear_start(code, labels.standard(readout), core)
    size = z[core].square().mean(1).median().sqrt()
    readout.unit *= size
    trainer = Trainer(readout.decoder, code, labels.standard(readout), z / size, error.clamp(max=0.2) / size, random)

    if curved:
        readout.decoder.randomise(random)
        trainer.imitate(core, 60, RATE / 2)
    else:
        readout.decoder.last.copy_(least_squares(trainer.z[core], code[core]))
        trainer.imitate(core, 0, RATE)
    trainer.fit_scm(core, trainer.z[core], sweeps=3)
    steps = _cold_steps(len(core), d) if curved else 100
    trainer.train(core, _schedule(trainer, steps, len(core), cold=True))
    if len(core) < len(usable):
        known, trainer.z = trainer.z[core], first_guess(readout.decoder, code, trainer.z[core])
        trainer.z[core] = known
        _polish(trainer, usable, int(POLISH * steps))
    return readout, trainer


def train_further(previous: MlpReadout, x: Tensor, labels: Labels, random: Randomness) -> tuple[MlpReadout, Trainer]:
    readout = copy.deepcopy(previous).to(x.device)
    code = readout.compression.compress(x)
    z = first_guess(readout.decoder, code, readout.known.clamp(readout.low, readout.high))
    trainer = Trainer(readout.decoder, code, labels.standard(readout), z, readout.actuator, random)
    earlier = evenly(torch.arange(min(len(z), len(readout.known)), device=x.device), 4096)
    trainer.fit_scm(earlier, z[earlier], sweeps=3)
    steps = _cold_steps(len(x), z.shape[1]) // 12 if readout.decoder.width else 10
    _polish(trainer, (~held_out(len(x), x.device)).nonzero()[:, 0], steps)
    return readout, trainer


def _polish(trainer: Trainer, usable: Tensor, steps: int) -> None:
    pool = usable[trainer.random.uniform(len(usable)).argsort()[: min(MOST_TRAINING_ROWS, 64 * steps + 2048)]]
    trainer.settle(pool, INVERSION_STEPS)
    trainer.train(pool, _schedule(trainer, steps, len(pool), cold=False))


def _cold_steps(rows: int, d: int) -> int:
    return int(STEPS * min(1500, 300 * d**0.5) * min(1.0, rows / 1000) ** 0.5)


def _schedule(trainer: Trainer, steps: int, rows: int, *, cold: bool) -> Schedule:
    scarcity, pace = min(1.0, FEW_ROWS / rows), 1.0 if cold else 0.4
    if not trainer.decoder.width:  # it starts from least squares, and has little way to go
        return Schedule(steps, pace * RATE / 20, 0.0, cold)
    return Schedule(steps, pace * RATE * scarcity**0.5, pace * DECAY * scarcity**2, cold)


def _most_set(is_set: Tensor, random: Randomness) -> Tensor:
    """The rows to start on: those with the most variables set, where learning is nearly supervised.

    In the others the latents can bend to suit a wrong decoder, and then confirm it.
    """
    n, d = is_set.shape
    ranking = (is_set.sum(1) + random.uniform(n)).argsort(descending=True)
    ranked = is_set[ranking]
    chosen = torch.arange(n, device=is_set.device) < CORE_ROWS + CORE_ROWS_PER_LATENT * d
    for cells in (ranked, ~ranked):  # every variable must be seen both set and left alone
        chosen |= (cells & (cells.cumsum(0) <= 100 + 2 * d)).any(1)
    return ranking[chosen]


def _linear_start(code: Tensor, values: Tensor, core: Tensor) -> tuple[Tensor, Tensor]:
    """Latents by ridge regression on the set rows, and `(d,)` its error; those without labels take what is left."""
    z, error = torch.zeros_like(values), torch.ones_like(values[0])
    weights = (code.square().mean(1, keepdim=True) + 0.1).rsqrt()
    unlabelled = values.isnan().all(0)
    for j in (~unlabelled).nonzero()[:, 0].tolist():
        rows = core[~values[core, j].isnan()]
        slopes, unexplained = _ridge(with_ones(code[rows]) * weights[rows], values[rows, j] * weights[rows, 0])
        z[:, j], error[j] = with_ones(code) @ slopes / (1 - unexplained).clamp(min=0.2), unexplained.sqrt()
    z = values.where(~values.isnan(), z)
    if unlabelled.any():
        leftover = code - affine(z, least_squares(z[core], code[core]))
        squares, directions = (part[..., : int(unlabelled.sum())] for part in principal_directions(leftover[core]))
        z[:, unlabelled.nonzero()[: len(squares), 0]] = leftover @ directions / squares.sqrt().float()
    return z, error


def _ridge(design: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Slopes, and the share of `wanted` that they miss in new rows, at the ridge that cross-validation prefers."""
    squares, directions = torch.linalg.eigh((design.T @ design).double())
    along = (wanted @ design).double() @ directions
    ridges = squares.mean() * torch.logspace(-4, 2, 13).to(squares)[:, None]
    slopes = (along / (squares + ridges)) @ directions.T
    freedom = (1 - (squares / (squares + ridges)).sum(1) / len(design)).clamp(min=0.05)
    missed = (slopes.float() @ design.T - wanted).square().sum(1) / wanted.square().sum().clamp(min=1e-12)
    unexplained, best = (missed / freedom.square()).min(0)
    return slopes[best].float(), unexplained.float().clamp(1e-4, 1)
