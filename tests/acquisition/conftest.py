from types import SimpleNamespace

import numpy as np
import pytest

from biols.dataset import Dataset
from biols.design import Design, DesignSpace, Limits
from biols.inference import fit
from biols.scm import SCM
from biols.settings import PosteriorSettings

NAMES = tuple("abcde")


@pytest.fixture(scope="session")
def space():
    return DesignSpace(NAMES, (Limits(-8, 8),) * 5, max_targets=2, samples=20)


@pytest.fixture(scope="session")
def scm():
    """a -> b -> c <- d, and e on its own."""
    weights = np.zeros((5, 5))
    weights[0, 1], weights[1, 2], weights[3, 2] = 1.5, -0.8, 0.7
    return SCM(NAMES, weights, np.array([1.0, 1.2, 0.8, 1.0, 1.5]), np.array([0.0, 1.0, -1.0, 0.5, 0.0]))


@pytest.fixture(scope="session")
def lab(scm, space):
    """Runs designs on the SCM, behind a linear readout or observed directly, and fits the rows."""
    projection = np.random.default_rng(0).standard_normal((5, 15))

    def run(designs, *, observed=False, seed=0):
        rng = np.random.default_rng(seed)
        values = np.concatenate([space.draw(design, rng) for design in designs])
        z = scm.sample(values + 0.05 * rng.standard_normal(values.shape), rng)
        x = z if observed else z @ projection + 0.05 * rng.standard_normal((len(z), 15))
        experiment = np.arange(len(designs)).repeat(space.samples)
        return Dataset.of(x, values, names=NAMES, experiment=experiment, columns=NAMES if observed else None)

    def posterior(data):
        kind = "auto" if data.columns else "linear"
        return fit(data, settings=PosteriorSettings(readout=kind), limits=space.limits)

    def setting(names, deviation=3.0):
        return Design(np.isin(NAMES, list(names)), np.zeros(5), np.full(5, deviation))

    return SimpleNamespace(run=run, posterior=posterior, setting=setting)


@pytest.fixture(scope="session")
def prior(space):
    return fit(Dataset.empty(NAMES), limits=space.limits)


@pytest.fixture(scope="session")
def opening_data(lab):
    return lab.run([lab.setting(name) for name in NAMES])


@pytest.fixture(scope="session")
def posterior(lab, opening_data):
    """Every variable is identified."""
    return lab.posterior(opening_data)
