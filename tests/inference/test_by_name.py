"""A posterior reads data frames and mappings by name."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from biols.inference import Posterior, fit
from biols.settings import PosteriorSettings


@pytest.mark.parametrize(("kind", "columns"), [("linear", tuple("vwxyz")), ("identity", None)])
def test_reversed_columns_change_nothing(world, play, kind, columns):
    environment = world(kind=kind, nodes=3, **({"readout_size": 5} if columns else {}))
    data = replace(play(environment, [([index], 30, 5) for index in range(3)]), columns=columns)
    settings = PosteriorSettings(chains=4, tolerance=0.5, readout=kind)
    posterior = Posterior.from_bytes(fit(data, settings=settings).to_bytes())
    z = posterior.latents(data.x)
    assert np.isfinite(z).all()
    for method, rows, header in (
        (posterior.latents, data.x, columns or data.names),
        (posterior.decode, z, data.names),
        (posterior.predict, data.values, data.names),
        (posterior.sample_latents, data.values, data.names),
    ):
        np.testing.assert_array_equal(method(pd.DataFrame(rows, columns=header).iloc[:, ::-1]), method(rows))
    np.testing.assert_array_equal(posterior.predict({"z1": 2}), posterior.predict([[np.nan, 2, np.nan]]))
