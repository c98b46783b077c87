from types import SimpleNamespace

import numpy as np
import pytest

from biols.dataset import Dataset


@pytest.fixture
def plates():
    """Independent variables behind mixing sensors, on plates that each set one of them in turn, after a control."""

    def make(seed=0, *, offsets=0.0, gain=0.0, count=9, wells=40, columns=40, noise=0.05, natural=1.0, doses=False):
        rng, d = np.random.default_rng(seed), 4
        plate = np.repeat(np.arange(count), wells)
        drawn = rng.uniform(-4, 4, count)[plate] if doses else rng.uniform(-4, 4, len(plate))
        is_set = ((plate - 1) % d)[:, None] == np.arange(d)
        values = np.where(is_set & (plate > 0)[:, None], drawn[:, None], np.nan)
        z = np.where(np.isnan(values), natural * rng.standard_normal(values.shape), values)
        mixing = rng.standard_normal((d, columns)) / columns**0.5
        x = (z @ mixing + rng.standard_normal(columns)) * rng.lognormal(0, gain, (count, 1))[plate]
        shifts = (offsets * rng.standard_normal((count, columns)))[plate]
        errors = noise * rng.standard_normal(x.shape)
        data = Dataset.of(x + shifts + errors, values, experiment=plate)
        return SimpleNamespace(data=data, z=z, mixing=mixing, shifts=shifts, errors=errors)

    return make
