"""The graph distributions, against enumeration."""

import itertools
import math

import pytest
import torch

from biols.inference.engines.variational.dags import DagPrior, MaskedDag, UnmaskedDag
from biols.inference.engines.variational.plackett_luce import order_divergence, perturb, soft_sort
from biols.inference.model.graphs import GraphPrior
from biols.inference.randomness import Randomness, seeded
from biols.prior_knowledge import check_prior
from biols.settings import PriorSettings

CPU = torch.device("cpu")
DRAWS = 40_000


@pytest.fixture(autouse=True)
def own_generator():
    with seeded(0, CPU):
        yield


def order_chance(scores, order):
    weights = scores.exp()[list(order)]
    return math.prod(weights[k] / weights[k:].sum() for k in range(len(order)))


def joint(scores, logits, ordered_graphs):
    """The chance of every (order, graph) on three nodes."""
    chances = []
    for order, graph in ordered_graphs(3):
        edges = [logits[i, j].sigmoid() if graph[i, j] else (-logits[i, j]).sigmoid() for i, j in forward(order)]
        chances.append(order_chance(scores, order) * math.prod(edges))
    return torch.stack(chances)


def forward(order):
    return itertools.combinations(order, 2)


def dag_prior(names="abc", **prior):
    settings = PriorSettings(**prior)
    return DagPrior.of(GraphPrior(check_prior(settings, names), settings, Randomness(0, CPU)))


def scrambled(dag):
    with torch.no_grad():
        dag.scores.normal_()
        dag.logits.normal_()
    return dag


def test_sampled_orders_follow_plackett_luce():
    scores = torch.tensor([1.0, -0.5, 0.0, 0.7], dtype=torch.float64)
    orders, mask = soft_sort(perturb(scores, DRAWS))
    for order in itertools.permutations(range(4)):
        chance = float(order_chance(scores, order))
        share = float((orders == torch.tensor(order)).all(1).double().mean())
        assert abs(share - chance) < 4 * math.sqrt(chance / DRAWS)
    position = orders.argsort(1)
    assert torch.equal(mask, (position[:, :, None] < position[:, None, :]).double())


def test_raising_a_key_raises_its_variable_in_the_soft_order():
    keys = torch.tensor([[0.3, 0.0, 1.0]], dtype=torch.float64, requires_grad=True)
    for first, second in itertools.permutations(range(3), 2):
        (slope,) = torch.autograd.grad(soft_sort(keys)[1][0, first, second], keys)
        assert slope[0, first] > 0 > slope[0, second]


def test_the_order_divergence_and_its_gradient_match_enumeration():
    scores = torch.tensor([1.5, -1.0, 0.0, 0.4], dtype=torch.float64, requires_grad=True)
    prior = torch.tensor([-1.0, 1.0, 0.5, 0.0], dtype=torch.float64)
    own, other = (
        torch.stack([order_chance(each, order) for order in itertools.permutations(range(4))])
        for each in (scores, prior)
    )
    exact = (own * (own / other).log()).sum()
    estimate = order_divergence(scores, prior, perturb(scores, DRAWS).argsort(1, descending=True))
    assert estimate.item() == pytest.approx(exact.item(), abs=0.01)
    torch.testing.assert_close(*(torch.autograd.grad(kl, scores)[0] for kl in (estimate, exact)), atol=0.01, rtol=0)


def test_dpm_dag_draws_and_divergence_match_enumeration(ordered_graphs):
    prior = dag_prior().replaced_by(torch.randn(3).double(), torch.randn(3, 3).double())
    dag = scrambled(MaskedDag(prior))
    own, other = joint(dag.scores, dag.logits, ordered_graphs), joint(prior.scores, prior.logits, ordered_graphs)
    exact = (own * (own / other).log()).sum()
    drawn = dag.draw(DRAWS)
    assert drawn.divergence.item() == pytest.approx(exact.item(), abs=0.01)
    slopes = (torch.autograd.grad(kl, (dag.scores, dag.logits)) for kl in (drawn.divergence, exact))
    torch.testing.assert_close(*slopes, atol=0.01, rtol=0)

    marginals = torch.zeros(3, 3, dtype=torch.float64)
    for chance, (order, graph) in zip(own.tolist(), ordered_graphs(3), strict=True):
        matches = (drawn.order == torch.tensor(order)).all(1) & (drawn.edges == torch.tensor(graph)).all((1, 2))
        assert abs(matches.double().mean() - chance) < 4.5 * math.sqrt(chance / DRAWS)
        marginals += chance * torch.tensor(graph)
    torch.testing.assert_close(dag.probabilities(), marginals)


def test_dp_dag_charges_for_masked_edges_too():
    dag = scrambled(UnmaskedDag(dag_prior(degree=0.25), beta=2.0))
    bernoulli = torch.distributions.Bernoulli
    each = torch.distributions.kl_divergence(bernoulli(logits=dag.logits), bernoulli(torch.tensor(0.25).double()))
    assert dag.draw(2).divergence.item() == pytest.approx(2 * (each.sum() - each.trace()).item())


def test_what_is_certain_holds_in_every_draw_and_in_the_marginals():
    edges = [{"source": "c", "target": "b", "probability": 1}, {"source": "d", "target": "e", "probability": 0}]
    dag = scrambled(MaskedDag(dag_prior("abcde", edges=edges, fixed_order=("d", "b", "a"))))
    drawn = dag.draw(DRAWS)
    position = drawn.order.argsort(1)
    assert ((position[:, 3] < position[:, 1]) & (position[:, 1] < position[:, 0])).all()
    assert drawn.edges[:, 2, 1].all() and not drawn.edges[:, 3, 4].any()
    torch.testing.assert_close(drawn.edges.mean(0), dag.probabilities(), atol=0.011, rtol=0)
