import numpy as np
import pytest

from biols.environments import EnvironmentSettings, make_environment


@pytest.fixture
def world():
    return lambda seed=0, **keys: make_environment(EnvironmentSettings(**keys), seed=seed)


@pytest.fixture
def unset():
    return lambda rows, d=10: np.full((rows, d), np.nan)
