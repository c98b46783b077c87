import check_baselines
import numpy as np
import pytest
import rivals
import torch
from baselines import classical
from baselines.graph_vae import GraphVae
from baselines.ilcm import LINEAR_GAIN, Solutions
from cells import Cell
from jobs import Job

from biols.inference.randomness import seeded
from biols.scm import SCM

WEIGHTS = np.array([[0, 1.5, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0], [0, 0, -1, 0]])
"""0 -> 1 -> 2 <- 3. Observation leaves only the first edge's direction open."""


@pytest.fixture(autouse=True)
def own_generator():
    with seeded(0, torch.device("cpu")):
        yield


def test_the_vaes_bound_comes_near_the_exact_likelihood():
    found = check_baselines.vae(0, steps=300)
    assert found["exact"] - 0.5 < found["ELBO"] < found["exact"]


def test_graph_vae_opens_the_gate_that_a_curve_needs():
    """With no decoder, only an edge can bend the latents onto a parabola."""
    cause = torch.randn(2000)
    x = torch.stack([cause, cause.square() - 1 + 0.1 * torch.randn(2000)], 1)
    model, plain = GraphVae(2, 2, edges=True), GraphVae(2, 2, edges=False)
    for each in (model, plain):
        each.decoder = torch.nn.Identity()
        each.fit(x, 300)
    assert model.edge_probabilities()[0, 1] > 0.6 and not plain.edge_probabilities().any()
    assert model.elbo(x, 0.1).mean() > plain.elbo(x).mean() + 0.2


def test_ilcm_reads_the_order_and_the_direct_effects_from_exact_solutions():
    solutions, noise = Solutions(4), torch.randn(500, 4)
    solutions.sees = 1 - torch.eye(4)
    solutions.direct.data = torch.tensor(np.linalg.inv(np.eye(4) - WEIGHTS) - np.eye(4)).float() / LINEAR_GAIN
    order = solutions.order(noise)
    assert all(order.index(source) < order.index(target) for source, target in np.argwhere(WEIGHTS))
    solutions.keep_to(order)
    np.testing.assert_allclose(solutions.direct_effects(noise), np.abs(WEIGHTS), atol=1e-4)


def test_ilcm_finds_the_variables_and_the_graph_without_being_told_the_targets(monkeypatch):
    monkeypatch.setitem(rivals.ILCM_STEPS, "reduced", 600)
    cell = Cell("ilcm", "linear", nodes=3, degree=0.7, noise=(1, 2), targets="single", size="reduced")
    assert cell.world().truth.adjacency.any()
    scores = Job(cell, "cpu")()["scores"]
    assert scores["mcc"] > 0.97 and scores["shd"] == 0


@pytest.mark.parametrize(("search", "library"), [("pc", "causallearn"), ("ges", "ges"), ("gies", "gies")])
def test_the_libraries_graphs_are_read_as_source_and_target(search, library):
    pytest.importorskip(library, reason="needs the papers extra")
    rng, values = np.random.default_rng(0), np.full((3000, 4), np.nan)
    values[2000:, 0] = 3 * rng.normal(size=1000)
    z = SCM(tuple("abcd"), WEIGHTS, np.ones(4), np.zeros(4)).sample(values, rng)
    expected = WEIGHTS != 0
    expected[1, 0] = search != "gies"
    np.testing.assert_array_equal(getattr(classical, search)(z, ~np.isnan(values)), expected)
