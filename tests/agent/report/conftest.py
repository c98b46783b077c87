from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from biols.agent import Campaign
from biols.agent.report import write_report
from biols.findings import Finding, Kind
from biols.inference.mechanisms.curves import SHAPES, Curves
from biols.inference.mechanisms.flaws import Flaws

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


def lab_campaign(directory, readout, names=NAMES, imprecision=0.0):
    """A chain with weights of 1.5, in which every variable but the last is set."""
    campaign = Campaign.create(directory, {"design": {"variables": names, "range": [-5, 5]}, **SETTINGS}, outputs=False)
    rng = np.random.default_rng(0)
    for target in range(4):
        z, values = rng.normal(size=(60, 5)), np.full((60, 5), np.nan)
        values[:, target] = rng.uniform(-5, 5, 60)
        for index in range(5):
            z[:, index] = values[:, index] if index == target else z[:, index] + (index > 0) * 1.5 * z[:, index - 1]
        errors = imprecision * rng.normal(size=values.shape) if imprecision else 0
        campaign.tell(None, readout(z, rng), values=values + errors)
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
    """The values are applied imprecisely. No flaw in the model is that, so a check fails."""

    def readout(z, rng):
        return z + 0.02 * rng.normal(size=z.shape)

    return lab_campaign(tmp_path_factory.mktemp("long"), readout, LONG_NAMES, imprecision=0.6)


@pytest.fixture(scope="session")
def flawed(tmp_path_factory):
    """Variables 0 and 1 form a loop, 2 -> 3 is U-shaped, and a hidden cause moves 2, 4 and 5.

    The clamp on 4 holds 70%, and setting 5 also moves 0. Two of the names hold what joins names in a finding.
    """
    names = [*NAMES[:2], LONG_NAMES[0], "a, b", "b -> c", NAMES[3]]
    config = {"design": {"variables": names, "range": [-4, 4]}, **SETTINGS, "posterior": {"chains": 4}}
    campaign = Campaign.create(tmp_path_factory.mktemp("flawed"), config)
    rng, holds = np.random.default_rng(0), np.array([1, 1, 1, 1, 0.7, 1])
    values = np.full((7, 150, 6), np.nan)
    for target in range(6):
        values[target, :, target] = rng.uniform(-4, 4, 150)
    values = values.reshape(-1, 6)
    held, given = holds * ~np.isnan(values), np.nan_to_num(values)
    noise = rng.normal(size=values.shape) + rng.normal(size=(len(values), 1)) * [0, 0, 1, 0, 1, 1]
    z = np.zeros_like(noise)
    for _ in range(60):
        causes = np.c_[0.6 * z[:, 1] + 0.7 * given[:, 5], -0.8 * z[:, 0], 0.4 * z[:, 2] ** 2, z[:, 1]]
        z = held * given + (1 - held) * (noise + causes @ np.eye(6)[[0, 1, 3, 4]])
    x = z + 0.02 * rng.normal(size=z.shape)
    campaign.tell(None, dict(zip(names, x.T, strict=True)), values=values)
    write_report(campaign)
    return campaign


@pytest.fixture(scope="session")
def swamped(fifty, tmp_path_factory):
    """Fifty variables, and more findings of each kind than can be drawn or listed."""
    posterior, rng = fifty.posterior, np.random.default_rng(0)
    names, plain = posterior.names, Flaws.none(posterior.noise, posterior.evidence.actuator)
    pairs = [(i, j) for i, j in rng.permutation(np.transpose(np.triu_indices(50, 1))).tolist()]
    hidden, off_target, bent = pairs[:60], pairs[60:120], np.argwhere(posterior.edge_probabilities() > 0.5)[:30]

    def at(places):
        matrix = torch.zeros_like(posterior.weights)
        matrix[:, *np.transpose(places)] = 0.05
        return matrix

    flaws = replace(
        plain,
        correlation=at(hidden) + at(hidden).mT,
        off_target=at(off_target),
        leak=plain.leak + 0.3,
        bent=torch.from_numpy(bent),
        bends=plain.leak.new_full((len(plain.leak), len(bent), SHAPES), 0.1),
        **Curves.of(torch.from_numpy(rng.normal(size=(200, 50))))._asdict(),
    )
    subjects = {
        Kind.HIDDEN_CAUSE: [f"{names[i]}, {names[j]}" for i, j in hidden],
        Kind.OFF_TARGET: [f"{names[i]} -> {names[j]}" for i, j in off_target],
        Kind.BENT_EDGE: [f"{names[i]} -> {names[j]}" for i, j in bent],
        Kind.LEAKY_CLAMP: names,
        Kind.ROW_LEFT_OUT: [f"plate.csv, row {row}" for row in range(200)],
    }
    findings = tuple(Finding(kind, subject, 1.0, "It is so.") for kind in subjects for subject in subjects[kind])
    posterior = replace(
        posterior,
        draws=replace(posterior.draws, flaws=flaws),
        diagnostics=replace(posterior.diagnostics, findings=findings),
    )
    kept = {key: getattr(fifty, key) for key in ("data", "space", "rounds", "experiments", "pending", "preview")}
    campaign = SimpleNamespace(directory=tmp_path_factory.mktemp("swamped"), posterior=posterior, **kept)
    write_report(campaign)
    return campaign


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
