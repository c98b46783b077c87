"""A simulator written by others."""

from pathlib import Path

import numpy as np
from measuring import fresh_seeds
from records import Row, Table
from runner import main

from biols.agent.compare import compare
from biols.agent.config.loading import load_config

CAMPAIGN = Path(__file__).parent / "chamber/campaign.toml"


def light_tunnel(scratch: Path, *, seeds: range = fresh_seeds(5)) -> list[Table]:
    """The light tunnel.

    `biols compare` on the [light tunnel](environments.md#a-simulator-written-by-others-the-light-tunnel) of the
    `causalchamber` package: five inputs behind nine sensors, for 15 rounds of 20 rows with two targets. The sensor
    model is the package's. The causal graph is not: the real inputs do not act on each other, so a random ER-1 model
    drives them. Figures are means at the end, with their range. A few worlds cannot tell two acquisitions apart.
    """
    config = load_config(CAMPAIGN, {"seed": seeds.start, "environment.host": "local", "tracking.enabled": False})
    comparison = compare(config, ["information_gain", "random"], len(seeds), scratch / "comparison")
    rows: list[Row] = []
    for arm, campaigns in comparison.campaigns.items():
        rows.append({"Acquisition": f"`{arm}`"})
        for heading, key in {"E-SHD": "eshd", "`expected_errors`": "expected_errors", "MCC": "mcc"}.items():
            ends = np.array([rounds[-1][key] for rounds in campaigns.values()])
            rows[-1][heading] = f"{ends.mean():.2f} ({ends.min():.2f} to {ends.max():.2f})"
    return [Table(rows)]


PARTS = (light_tunnel,)

if __name__ == "__main__":
    main(__file__, PARTS)
