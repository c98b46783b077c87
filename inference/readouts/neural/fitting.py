"""From data to a trained neural readout, from nothing or from the last round's."""

import copy
import math

import torch
from torch import Tensor

from biols.dataset import evenly
from biols.inference.randomness import Randomness
from biols.inference.readouts.doubt.testing import held_out
from biols.inference.readouts.neural.decoder import Decoder
from biols.inference.readouts.neural.guidance import counted, needs_guidance
from biols.inference.readouts.neural.inversion import first_guess
from biols.inference.readouts.neural.locating import Located, finish
from biols.inference.readouts.neural.regression import least_squares
from biols.inference.readouts.neural.start import linear_start
from biols.inference.readouts.neural.state import INVERSION_STEPS, NeuralReadout
from biols.inference.readouts.neural.supervision import Supervision
from biols.inference.readouts.neural.training import Descent, Trainer

CORE_ROWS, CORE_ROWS_PER_LATENT = 1500, 75
MOST_TRAINING_ROWS = 16384
RATE, DECAY, FEW_ROWS = 0.02, 0.016, 2000
"""The step size and weight decay for few rows. Both fall as rows are added: they are the network's prior."""
POLISH = 0.3
"""Steps on all rows, as a share of those on the core."""
WARM_SHARES = (1 / 50, 1 / 16)
"""A warm round takes the new rows' share of the cold steps, within these bounds, and shortens them alike."""
WARM_PACE = 0.4
WIDTH = 160
STRAIGHT_STEPS = 100


def train_afresh(
    kind: type[NeuralReadout], x: Tensor, supervision: Supervision, curved: bool, rank: int, random: Randomness
) -> tuple[NeuralReadout, Located]:
    """`rank` is how many linear components stand above the noise."""
    done, (n, d) = supervision.done, supervision.done.value.shape
    width, codes = (max(WIDTH, 4 * d), max(128, 3 * d)) if curved else (0, rank + 8)
    readout = kind(shape=list(x.shape[1:]), latents=d, width=width, codes=codes, rows=0, first_rows=n).to(x.device)
    usable = (~held_out(n, x.device)).nonzero()[:, 0]
    core = usable[_most_set(done.known[usable], random)]
    readout.compression.fit(x, core)
    code = readout.compression.compress(x)
    readout.decoder = Decoder(d, width, code.shape[1]).to(x.device)
    readout.labelled, readout.ranged = supervision.usable, supervision.ranged
    readout.centre, readout.unit = done.mean(), done.deviation().where(supervision.ranged, 1.0)

    z, error = linear_start(code, supervision.standard(readout.centre, readout.unit), supervision.ranged, core)
    size = z[core].square().mean(1).median().sqrt()
    readout.unit *= size
    standard = supervision.standard(readout.centre, readout.unit)
    trainer = Trainer(readout.decoder, code, standard, z / size, error.clamp(max=0.2) / size, random)

    if curved:
        readout.decoder.randomise(random)
        trainer.imitate(core, 60, RATE / 2)
    else:
        readout.decoder.last.copy_(least_squares(trainer.z[core], code[core]))
        trainer.imitate(core, 0, RATE)
    trainer.fit_scm(core, trainer.z[core])
    steps = _cold_steps(len(core), d) if curved else STRAIGHT_STEPS
    trainer.train(core, _descent(trainer, steps, len(core), 1.0, cold=True))
    readout.known, readout.actuator = trainer.z[core], trainer.actuator
    readout.guided.fill_(curved and needs_guidance(readout, trainer, core))
    readout.known = trainer.z[:0]
    if len(core) < len(usable):
        known, trainer.z = trainer.z[core], first_guess(readout.decoder, code, trainer.z[core])
        trainer.z[core] = known
        _polish(readout, trainer, int(POLISH * steps))
    return finish(readout, trainer, x)


def train_further(
    previous: NeuralReadout, x: Tensor, supervision: Supervision, random: Randomness
) -> tuple[NeuralReadout, Located]:
    readout = copy.deepcopy(previous).to(x.device)
    code = readout.compression.compress(x)
    z = first_guess(readout.decoder, code, readout.known.clamp(readout.low, readout.high))
    standard = supervision.standard(readout.centre, readout.unit)
    trainer = Trainer(readout.decoder, code, standard, z, readout.actuator, random)
    earlier = evenly(torch.arange(min(len(z), len(readout.known)), device=x.device), 4096)
    trainer.fit_scm(earlier, z[earlier])
    share = min(max(1 - len(readout.known) / len(x), WARM_SHARES[0]), WARM_SHARES[1])
    steps = math.ceil(share * (_cold_steps(len(x), z.shape[1]) if readout.curved else STRAIGHT_STEPS))
    if len(x) > len(readout.known):  # a changed verdict on a few rows is no reason to disturb the decoder
        _polish(readout, trainer, steps, pace=share / WARM_SHARES[1])
    return finish(readout, trainer, x)


def _polish(readout: NeuralReadout, trainer: Trainer, steps: int, pace: float = 1.0) -> None:
    """Train on the rows that `readout` has not read yet, whose latents are only guesses, and a sample of the rest."""
    is_usable = ~held_out(len(trainer.z), trainer.z.device) & (counted(trainer.done) | ~readout.guided)
    usable, first_new = is_usable.nonzero()[:, 0], len(readout.known)
    is_new, is_guess = usable >= first_new, torch.ones_like(is_usable)
    # An earlier row's latents no longer fit if it was left out then, or is now.
    is_guess[:first_new] = (trainer.z[:first_new] != readout.known.clamp(readout.low, readout.high)).any(1)
    size = min(MOST_TRAINING_ROWS, 48 * steps + (1024 if first_new else 4096))
    ranking = trainer.random.uniform(len(usable)) - is_new * float(is_new.sum() < size / 2)
    pool = usable[ranking.argsort()[:size]]
    trainer.settle(pool[is_guess[pool]], INVERSION_STEPS)
    # The decay stands for a prior, so it follows all the rows that the decoder has learned from, not this sample.
    learned_from = min(len(usable), MOST_TRAINING_ROWS) if first_new else len(pool)
    trainer.train(pool, _descent(trainer, steps, learned_from, pace * WARM_PACE, cold=False))


def _cold_steps(rows: int, d: int) -> int:
    return int(min(1500, 300 * d**0.5) * min(1.0, rows / 1000) ** 0.5)


def _descent(trainer: Trainer, steps: int, rows: int, pace: float, *, cold: bool) -> Descent:
    scarcity = min(1.0, FEW_ROWS / rows)
    if not trainer.decoder.width:  # it starts from least squares, and has little way to go
        return Descent(steps, pace * RATE / 20, 0.0, cold)
    return Descent(steps, pace * RATE * scarcity**0.5, pace * DECAY * scarcity**2, cold)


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
