"""The likelihood with flaws, against the rows that the model's simulation makes."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from scipy import stats

from biols.inference.engines.laplace.likelihood import Likelihood
from biols.inference.engines.laplace.observed import Observed
from biols.inference.engines.laplace.plates import Plates
from biols.inference.engines.laplace.terms import FAMILIES, KINDS, Layout
from biols.inference.mechanisms.flaws import Flaws, Shocks, simulate
from biols.inference.mechanisms.linear import Mechanisms
from biols.interventions import Interventions

D = 4
LAYOUT = Layout(D, torch.device("cpu"))
TARGETS = np.array([[0, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 1, 0, 1]], dtype=bool)
FLAWS = {
    "none": {},
    "hidden cause": {"hidden": {(0, 2): 0.5, (1, 3): -0.4}},
    "loop": {"weights": {(2, 0): -0.5}},
    "leak": {"leak": {1: 0.3, 2: 0.6}},
    "off-target effect": {"off_target": {(0, 3): 0.6, (2, 1): -0.4}},
    "blur": {"blur": {0: 0.3, 1: 0.5}},
}


def parameters(*flaws):
    vector = LAYOUT.filled(0.0)
    at = LAYOUT.split(vector)
    at["weights"][[0, 1, 0, 2], [1, 2, 2, 3]] = vector.new_tensor([0.9, -0.7, 0.4, 1.2])
    at["variance"][:] = vector.new_tensor([1.0, 0.6, 1.7, 0.9])
    at["intercept"][:] = vector.new_tensor([0.5, -1.0, 0.2, 0.8])
    at["actuator"][:], at["spread"][:] = vector.new_tensor([0.04, 0.09, 0.2, 0.06]), 0.5
    for flaw in flaws:
        for name, cells in FLAWS[flaw].items():
            for cell, value in cells.items():
                at[name][cell] = value
    return vector


@dataclass
class Lab:
    """Experiments of unequal sizes, so that some groups take several tiles."""

    rows: int
    is_mixed: bool = False
    knows_values: bool = True

    def __post_init__(self):
        self.rng = np.random.default_rng(0)
        self.experiment = np.arange(len(TARGETS)).repeat(self.rows * np.array([3, 1, 1, 2, 1, 1]))
        targets = TARGETS[self.experiment]
        is_known = targets & (self.knows_values | (self.experiment < 5))[:, None]
        values = np.where(is_known, self.rng.normal(0.5, 2, targets.shape), np.nan)
        self.done = Interventions.of(values, targets).map(torch.from_numpy)

    def white(self):
        return torch.from_numpy(self.rng.standard_normal((3, len(self.experiment), D)))

    def read(self, vector, shocks, curves=None):
        at = LAYOUT.split(vector)
        noise = at["variance"].sqrt()
        flaws = replace(
            Flaws.none(noise[None], at["actuator"].sqrt()),
            correlation=((at["hidden"] + at["hidden"].T) / noise.outer(noise))[None],
            leak=at["leak"][None],
            off_target=at["off_target"][None],
            blur=at["blur"].sqrt()[None],
        )
        if curves is not None:
            bends = at["bends"].unflatten(0, (D, -1)).mT
            bent = bends.any(2).nonzero()
            flaws = replace(flaws, bends=bends[None, bent[:, 0], bent[:, 1]], bent=bent, **curves._asdict())
        mechanisms = Mechanisms(at["weights"][None], at["intercept"][None], noise[None])
        return simulate(mechanisms, flaws, self.done, Shocks(*shocks[:, None]))[1][0]

    def plates(self, readings, noise=0.0):
        ones, experiment = torch.ones_like(readings[:, 0]), torch.from_numpy(self.experiment)
        noise = noise * (torch.eye(D).double() + 0.3)
        return Plates(
            Observed.of(readings, self.done, ones, experiment, readings[:, :0], noise, is_mixed=self.is_mixed)
        )

    def gaussian(self, vector):
        """The readings are linear in the shocks, so unit shocks give each row's mean and covariance exactly."""
        units = torch.eye(3 * D).double().view(-1, 3, 1, D).expand(-1, -1, len(self.experiment), -1)
        mean = self.read(vector, 0 * units[0])
        loadings = torch.stack([self.read(vector, unit) - mean for unit in units], dim=1)
        return mean.numpy(), (loadings.mT @ loadings).numpy()


def allowed_terms(is_mixed):
    """Those that the search can ask about, but for the bends."""
    is_allowed = LAYOUT.filled(True)
    at = LAYOUT.split(is_allowed)
    for name in ("weights", "off_target", "unmixing"):
        at[name].fill_diagonal_(False)
    at["hidden"].triu_(1)
    at["bends"][:] = False
    at["unmixing"] &= is_mixed
    return is_allowed.nonzero()[:, 0]


@pytest.mark.parametrize("flaws", [*([flaw] for flaw in FLAWS), list(FLAWS)], ids=[*FLAWS, "all"])
def test_the_density_is_that_of_simulated_rows(flaws):
    lab, vector = Lab(5), parameters(*flaws)
    readings = lab.read(vector, lab.white())
    rows = zip(readings.numpy(), *lab.gaussian(vector), strict=True)
    expected = sum(stats.multivariate_normal.logpdf(*row) for row in rows)
    found = Likelihood(lab.plates(readings).whole(), LAYOUT, vector).log_density()
    assert found - readings.numel() * np.log(2 * np.pi) / 2 == pytest.approx(expected, abs=1e-5)


def test_the_density_behind_a_readout_allows_for_its_mixing_and_its_noise():
    lab, vector = Lab(5, is_mixed=True), parameters(*FLAWS)
    LAYOUT.split(vector)["unmixing"][:] = torch.from_numpy(lab.rng.normal(0, 0.2, (D, D)))
    mixing = np.linalg.inv(np.eye(D) + LAYOUT.split(vector)["unmixing"].numpy())
    readings, (mean, covariance) = lab.read(vector, lab.white()).numpy() @ mixing, lab.gaussian(vector)
    sample = lab.plates(torch.from_numpy(readings), noise=0.1).whole()
    rows = zip(readings, mean @ mixing, mixing.T @ covariance @ mixing + sample.noise.numpy(), strict=True)
    expected = sum(stats.multivariate_normal.logpdf(*row) for row in rows)
    found = Likelihood(sample, LAYOUT, vector).log_density()
    assert found - readings.size * np.log(2 * np.pi) / 2 == pytest.approx(expected, abs=1e-5)


def test_the_density_with_bends_is_that_of_the_shocks_that_made_the_rows():
    """Without a loop or blur, rows and shocks determine each other, with a triangular Jacobian."""
    lab, vector = Lab(5), parameters("hidden cause", "off-target effect")
    at, shocks = LAYOUT.split(vector), lab.white()
    straight = Likelihood(lab.plates(lab.read(vector, shocks)).whole(), LAYOUT, vector).log_density()
    curves = lab.plates(lab.read(vector, shocks)).curves
    at["bends"].view(D, -1, D)[[0, 0, 2], [0, 2, 1], [1, 1, 3]] = vector.new_tensor([0.8, -0.3, 0.6])
    plates = lab.plates(lab.read(vector, shocks, curves))
    plates.curves = curves
    plates.unmix(torch.eye(D).double())
    assert Likelihood(plates.whole(), LAYOUT, vector).log_density() == pytest.approx(straight, abs=1e-6)


def test_parameters_that_give_no_distribution_have_no_density():
    lab = Lab(5)
    sample = lab.plates(lab.read(parameters(), lab.white())).whole()
    for name, cell in [("hidden", (0, 1)), ("weights", (1, 0))]:
        vector = parameters()
        LAYOUT.split(vector)[name][cell] = 3.0
        assert Likelihood(sample, LAYOUT, vector).log_density() == -np.inf


@pytest.mark.parametrize("is_mixed", [False, True])
def test_the_score_is_the_slope_of_the_density_on_the_chart(is_mixed):
    lab, vector = Lab(5, is_mixed, knows_values=False), parameters(*FLAWS)
    sample = lab.plates(lab.read(vector, lab.white()), noise=0.1 * is_mixed).sample()
    LAYOUT.split(vector)["gain"][:], LAYOUT.split(vector)["origin"][:] = 0.1, -0.2
    now, terms = Likelihood(sample, LAYOUT, vector), allowed_terms(is_mixed)
    assert torch.allclose(now.chart.parameters(now.chart.position[None])[0], vector)
    steps = 1e-6 * torch.eye(LAYOUT.size).double()[terms]
    up, down = (
        np.array([Likelihood(sample, LAYOUT, moved).log_density() for moved in now.chart.parameters(positions)])
        for positions in (now.chart.position + steps, now.chart.position - steps)
    )
    for name, kind in KINDS.items():
        own = LAYOUT.kind[terms] == kind
        assert now.score[terms[own]].numpy() == pytest.approx((up - down)[own] / 2e-6, rel=1e-5, abs=1e-4), name


def test_a_bends_score_is_the_slope_of_the_density_where_rows_are_read_exactly():
    lab, vector = Lab(5), parameters("hidden cause", "leak", "off-target effect")
    sample = lab.plates(lab.read(vector, lab.white())).whole()
    terms = ((LAYOUT.kind == KINDS["bends"]) & (LAYOUT.source < LAYOUT.target)).nonzero()[:, 0]
    vector[terms] = torch.from_numpy(lab.rng.normal(0, 0.1, len(terms)))
    up, down = (
        np.array([Likelihood(sample, LAYOUT, moved).log_density() for moved in vector + step])
        for step in torch.eye(LAYOUT.size).double()[terms] * torch.tensor([1e-6, -1e-6]).double()[:, None, None]
    )
    found = Likelihood(sample, LAYOUT, vector).score[terms].numpy()
    assert found == pytest.approx((up - down) / 2e-6, rel=1e-5, abs=1e-4)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_the_information_is_the_covariance_of_the_score(is_mixed):
    lab, vector, count = Lab(4, is_mixed), parameters(*FLAWS), 600
    terms = allowed_terms(is_mixed)
    terms = terms[LAYOUT.kind[terms] != KINDS["spread"]]
    plates = lab.plates(lab.read(vector, lab.white()))
    sample, (mean, covariance) = plates.whole(), lab.gaussian(vector)
    white = lab.rng.standard_normal((count, *mean.shape, 1))
    readings = torch.from_numpy(mean + (np.linalg.cholesky(covariance) @ white)[..., 0])
    samples = (replace(sample, readings=sample.tiles.pack(rows)) for rows in readings)
    scores = torch.stack([Likelihood(each, LAYOUT, vector).score[terms] for each in samples])

    now = Likelihood(sample, LAYOUT, vector)
    information, products = now.information(terms), scores[:, :, None] * scores[:, None]
    assert (scores.mean(0) / scores.std(0)).abs().max() < 4.5 / count**0.5
    assert ((products.mean(0) - information) / products.std(0)).abs().max() < 5 / count**0.5
    few = terms[::3]  # too few of the unmixing's for its dense path
    assert torch.allclose(now.information(few), information[::3, ::3])
    for name in (name for name, family in FAMILIES.items() if family.is_matrix and name != "bends"):
        own = LAYOUT.kind[terms] == KINDS[name]
        alone = now.own_information(name).flatten()[terms[own] - LAYOUT.slices[name].start]
        assert torch.allclose(alone, information.diagonal()[own]), name
