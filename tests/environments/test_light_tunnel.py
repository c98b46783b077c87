from pathlib import Path

import numpy as np
import pytest

from biols.environments import check_environment

pytest.importorskip("causalchamber")
PLUGIN = Path(__file__).parents[2] / "experiments/chamber/light_tunnel.py"


def test_the_light_tunnel_keeps_the_contract_and_crossed_polarizers_darken_it(world):
    tunnel = world(kind=f"{PLUGIN}:LightTunnel")
    check_environment(tunnel)
    x = tunnel.query(np.array([[200, 200, 200, 0, 0], [200, 200, 200, 0, 90]]), 0)
    aligned, crossed = (dict(zip(tunnel.columns, row, strict=True)) for row in x)
    assert crossed["ir_1"] == pytest.approx(aligned["ir_1"])
    assert crossed["ir_3"] < aligned["ir_3"] / 10
