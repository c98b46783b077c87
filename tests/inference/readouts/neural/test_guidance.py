"""Reading with the set values, through a known decoder that hides some directions of the latents."""

import torch

from biols.inference.randomness import Randomness
from biols.inference.readouts.neural.guidance import counted, needs_guidance, read_guided
from biols.inference.readouts.neural.readouts import MlpReadout
from biols.inference.readouts.neural.regression import mean_where
from biols.inference.readouts.neural.training import Trainer
from biols.interventions import Interventions

ROWS, LATENTS = 600, 8


def prepare(rank, invisible=()):
    """Independent latents behind `rank` mixtures. Two thirds of the rows set five of them, and the rest none."""
    random, rows = Randomness(0, torch.device("cpu")), torch.arange(ROWS)
    z = random.normal(ROWS, LATENTS).float()
    is_set = (random.uniform(ROWS, LATENTS).argsort(1) < 5) & (rows < 400)[:, None]
    done = Interventions(is_set.to(torch.int8), z * is_set, is_set)
    readout = MlpReadout(shape=[20], latents=LATENTS, width=0, codes=20, rows=ROWS, first_rows=ROWS)
    readout.decoder.last[:-1] = 5 * random.normal(LATENTS, rank) @ random.normal(rank, 20)
    readout.decoder.last[list(invisible)] = 0
    readout.known, readout.ranged = z, torch.ones(LATENTS, dtype=torch.bool)
    codes = readout.decoder(z) + random.normal(ROWS, 20).float()
    trainer = Trainer(readout.decoder, codes, done, done.value.clone(), torch.full((LATENTS,), 0.02), random)
    trainer.fit_scm(rows, z)
    return readout, trainer, z


def test_only_a_readout_that_hides_directions_needs_guidance():
    assert [needs_guidance(*prepare(rank)[:2], torch.arange(400)) for rank in (5, 8)] == [True, False]


def test_set_values_pin_down_the_hidden_directions_in_the_rows_that_count():
    _, trainer, truth = prepare(5)
    z, variance, _ = read_guided(trainer)
    assert counted(trainer.done).tolist() == [True] * 400 + [False] * 200
    assert (z - truth)[:400].square().mean() < 0.01 < 0.3 < (z - truth)[400:].square().mean()
    assert 1.5 < ((z - truth).square() / variance)[400:].mean() < 2.5  # a draw and the truth each differ from the mode
    assert 0.9 < z[400:].std() < 1.1


def test_guidance_does_not_make_an_invisible_variable_read_back():
    _, trainer, _ = prepare(5, invisible=[3])
    gaps = mean_where((read_guided(trainer)[0] - trainer.done.value).square(), trainer.done.known)
    assert (gaps > 0.5).tolist() == [j == 3 for j in range(LATENTS)]
