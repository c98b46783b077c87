import numpy as np
import pytest

from biols.agent import Campaign
from biols.agent.report import write_report

SETTINGS = {
    "acquisition": {"kind": "cover"},
    "posterior": {"chains": 4, "tolerance": 0.5, "readout": "linear"},
    "tracking": {"enabled": False},
}
NAMES = ["<script>alert(1)</script>", r"$\frac{x$", "温度", '"><img src=x onerror=alert(2)>', "never\x01set"]
LONG_NAMES = [
    *(f"phosphorylated_kinase_{letter}_in_the_nuclear_fraction" for letter in "AB"),
    *(f"interleukin_{number}_release" for number in (10, 12)),
    "W" * 60,
]


def lab_campaign(directory, readout, names=NAMES):
    """A chain with weights of 1.5, in which every variable but the last is set."""
    campaign = Campaign.create(directory, {"design": {"variables": names, "range": [-5, 5]}, **SETTINGS}, outputs=False)
    rng = np.random.default_rng(0)
    for target in range(4):
        z, values = rng.normal(size=(60, 5)), np.full((60, 5), np.nan)
        values[:, target] = rng.uniform(-5, 5, 60)
        for index in range(5):
            z[:, index] = values[:, index] if index == target else z[:, index] + (index > 0) * 1.5 * z[:, index - 1]
        campaign.tell(None, readout(z, rng), values=values)
    write_report(campaign)
    return campaign


@pytest.fixture(scope="session")
def vectors(tmp_path_factory):
    """Variable i raises column 2i and lowers column 2i + 1; the last column is constant."""

    def readout(z, rng):
        return np.c_[np.kron(z, [1, -1]) + 0.02 * rng.normal(size=(len(z), 10)), np.ones(len(z))]

    return lab_campaign(tmp_path_factory.mktemp("vectors"), readout)


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """Variable i brightens the i-th band of two columns."""

    def readout(z, rng):
        bands = np.kron(z[:, None], np.ones((8, 2)))
        return (30_000 + 500 * bands + 5 * rng.normal(size=bands.shape)).astype(np.uint16)

    return lab_campaign(tmp_path_factory.mktemp("pictures"), readout)


@pytest.fixture(scope="session")
def long_names(tmp_path_factory):
    """The last variable that is set saturates its column, so that checks fail."""

    def readout(z, rng):
        return np.c_[z[:, :3], z[:, 3].clip(max=2), z[:, 4]] + 0.02 * rng.normal(size=z.shape)

    return lab_campaign(tmp_path_factory.mktemp("long"), readout, LONG_NAMES)


@pytest.fixture(scope="session")
def fifty(tmp_path_factory):
    config = {
        "rounds": 2,
        "environment": {"nodes": 50, "host": "local"},
        "design": {"samples": 200, "max_targets": 25},
        **SETTINGS,
    }
    campaign = Campaign.create(tmp_path_factory.mktemp("fifty"), config, outputs=False)
    campaign.run()
    campaign.configure({"rounds": 3})  # so that there is a next experiment
    write_report(campaign)
    return campaign
