"""The densities that the default engine targets, against the Pyro model's own."""

import itertools
import math

import numpy as np
import pytest
import torch
from pyro import poutine
from scipy import integrate, special, stats

from biols.dataset import Dataset
from biols.inference import fit
from biols.inference.data.rows import Rows
from biols.inference.data.statistics import Statistics
from biols.inference.engines.laplace.indicators import TermOdds
from biols.inference.engines.laplace.observed import Observed
from biols.inference.engines.laplace.search import Search
from biols.inference.engines.laplace.slabs import Setting
from biols.inference.mechanisms.curves import SHAPES
from biols.inference.mechanisms.nonlocal_prior import log_acceptance, log_normaliser
from biols.inference.mechanisms.scores import Regression, Scores
from biols.inference.model import priors
from biols.inference.randomness import Randomness, seeded
from biols.interventions import Interventions
from biols.settings import PosteriorSettings, PriorSettings

CPU, D = torch.device("cpu"), 4
RIDGE, DIP = torch.tensor([0.5, 2.0, 1.0, 3.0]).double(), 3
OFFSET_SIZES = torch.tensor([5, 7, 8, 6])


def sites(model, given, values=np.full((1, D), np.nan), **design):  # noqa: B008
    with seeded(0, CPU):
        trace = poutine.trace(poutine.condition(model, given)).get_trace(values, **design)
    trace.compute_log_prob()
    return trace.nodes


def log_dip(weights, variance, ridge):
    """What the non-local prior adds to the Gaussian one."""
    width, squares = torch.tensor(priors.DIP_WIDTHS[DIP]).double(), weights.square() * ridge[:, None] / variance
    return (log_acceptance(squares, 0.0, width) - log_normaliser(width))[weights != 0].sum().item()


def random_mechanisms(rng):
    order = rng.permutation(D)
    weights = torch.tensor((np.triu(rng.random((D, D)) < 0.6, 1) * rng.normal(size=(D, D)))[order][:, order])
    return {
        "graph": (weights != 0).double(),
        "weights": weights,
        "variance": torch.tensor(rng.uniform(0.7, 1.9, D)),
        "intercept": torch.tensor(rng.normal(size=D)),
        "ridge": RIDGE,
        "dip": torch.tensor(DIP),
    }


def log_evidence(model, flawless, data, point):
    """Bayes' rule at one point: the model's joint density over the textbook conjugate posterior's."""
    z, is_free, plate = torch.tensor(data.x), ~data.targets, data.experiment.astype(int)
    noise, sizes = point["variance"].sqrt(), priors.offset_prior(CPU)[0][OFFSET_SIZES].sqrt()
    residuals = (z - z @ point["weights"] - point["intercept"]) / noise - sizes * point["offsets"][plate]
    shocks = torch.stack([residuals * torch.tensor(is_free), 0 * z, 0 * z])
    given = {"shocks": shocks, "row_weights": torch.ones(len(z), 1).double(), "offset_sizes": OFFSET_SIZES}
    given["offset_level"] = OFFSET_SIZES[0]
    nodes = sites(model, flawless | point | given, data.values, experiment=plate)
    assert torch.allclose(nodes["z"]["value"], z)
    total = sum(
        nodes[name]["log_prob_sum"].item() for name in ("variance", "weights", "intercept", "offsets", "shocks")
    )
    total -= is_free.sum(0) @ noise.log().numpy()  # from the shocks to the rows

    for child, rows in enumerate(is_free.T):
        parents, y, deviation = point["graph"][:, child].bool(), data.x[rows, child], noise[child].item()
        on_plate = sizes[child].item() * np.eye(len(point["offsets"]))[plate[rows]]
        design = np.column_stack([data.x[rows][:, parents.numpy()], on_plate, np.ones(len(y))])
        precision = design.T @ design + np.diag([*RIDGE[parents], *np.ones(on_plate.shape[1]), 0.0])
        mean = np.linalg.solve(precision, design.T @ y)
        shape = (priors.PRIOR_ROWS + parents.sum().item() + len(y) - 1) / 2
        total -= stats.invgamma.logpdf(deviation**2, shape, scale=(RIDGE[child].item() + y @ (y - design @ mean)) / 2)
        at = [*point["weights"][parents, child], *deviation * point["offsets"][:, child], point["intercept"][child]]
        total -= stats.multivariate_normal.logpdf(at, mean, deviation**2 * np.linalg.inv(precision))
        total -= on_plate.shape[1] * math.log(deviation)  # the offsets' site is in noise deviations
    return total - log_dip(point["weights"], point["variance"], RIDGE)


@pytest.mark.parametrize("seed", range(3))
def test_scores_are_the_models_evidence(model_of, flawless, seed):
    rng, model = np.random.default_rng(seed), model_of(D)
    z = rng.standard_normal((18, D)) @ rng.standard_normal((D, D))
    data = Dataset.of(z, np.where(rng.random(z.shape) < 0.25, z, np.nan), experiment=np.arange(3).repeat([3, 6, 9]))
    free = Statistics.of(Rows.of(data, torch.tensor(z - z.mean(0)))).free
    scatter, ones = free.scatter(priors.offset_prior(CPU)[0][OFFSET_SIZES]), torch.ones(1, D).double()
    scores = Scores(scatter, torch.eye(D).double()[None], scatter, free.freedom, RIDGE[None], ones[0].bool(), ones)
    points = [random_mechanisms(rng) | {"offsets": torch.tensor(rng.normal(size=(3, D)))} for _ in range(6)]
    found = np.array([Regression(scores, point["graph"].bool().T[None]).score().sum().item() for point in points])
    assert np.ptp(found) > 1
    assert np.ptp(found - [log_evidence(model, flawless, data, point) for point in points]) < 1e-5


def test_the_ridge_is_drawn_from_the_models_conditional_but_for_the_dip(model_of, flawless):
    rng, model = np.random.default_rng(0), model_of(D, spread=[0.5, 1.0, 2.0, 3.0])
    point, gaps = random_mechanisms(rng), []
    shape, rate = priors.ridge_given(model.spread, point["graph"], point["weights"], point["variance"].sqrt())
    for ridge in torch.tensor(rng.lognormal(size=(5, D))):
        nodes = sites(model, flawless | point | {"ridge": ridge})
        joint = sum(nodes[name]["log_prob_sum"].item() for name in ("ridge", "variance", "weights"))
        joint -= log_dip(point["weights"], point["variance"], ridge)
        gaps.append(joint - stats.gamma.logpdf(ridge, shape, scale=1 / rate).sum())
    assert np.ptp(gaps) < 1e-6


@pytest.mark.parametrize(
    "prior",
    [
        {"order": {"z0": 6.0, "z3": 0.3}, "fixed_order": ["z2", "z1"], "degree": 0.6},
        {
            "sparsity": "scale_free",
            "edges": [
                {"source": source, "target": target, "probability": probability}
                for source, target, probability in [("z0", "z1", 0.8), ("z1", "z2", 1.0), ("z3", "z2", 0.0)]
            ],
        },
    ],
)
def test_without_rows_the_sampler_draws_the_models_graphs(model_of, flawless, prior):
    model, graphs, log_weights = model_of(D, prior=prior), [], []
    traced = poutine.trace(poutine.condition(model._graph, flawless))
    with seeded(0, CPU):
        for _ in range(1000):
            nodes = traced.get_trace().nodes
            graphs.append(nodes["graph"]["fn"].mean.numpy())
            log_weights.append(nodes["knowledge"]["fn"].log_factor.item())
    shares = special.softmax(log_weights)
    expected = np.average(graphs, axis=0, weights=shares)
    error = np.tensordot(shares**2, (graphs - expected) ** 2, 1) ** 0.5
    settings = PosteriorSettings(chains=1024, tolerance=0.005)
    found = fit(Dataset.empty(model.names), settings=settings, prior=PriorSettings(**prior)).edge_probabilities()
    assert (np.abs(found - expected) <= 4 * np.hypot(error, settings.tolerance)).all()


@pytest.fixture(scope="module")
def term_odds(model_of):
    """The search's prior log odds of a term, given these others. Each is a family and a cell."""
    rng, experiment = np.random.default_rng(0), np.arange(D + 1).repeat(10)
    z, ones = torch.tensor(rng.standard_normal((len(experiment), D))), torch.ones(len(experiment)).double()
    done = Interventions.of(np.where(experiment[:, None] == np.arange(D), z, np.nan)).map(torch.from_numpy)
    zeros = torch.zeros(D, D).double()
    observed = Observed.of(z, done, ones, torch.tensor(experiment), z[:, :0], zeros, is_mixed=False)
    setting = Setting(model_of(D).graph_prior.edge_odds(torch.arange(D), zeros.bool()), zeros[0], ones[:D])
    search = Search(observed, zeros, setting, Randomness(0, CPU))
    terms = (search.slabs.allowed & ~search.slabs.certain).nonzero()[:, 0]
    odds, place = TermOdds(search.layout, terms, search.slabs, setting.edges), torch.full((search.layout.size,), -1)
    place = search.layout.split(place.index_put((terms,), torch.arange(len(terms))))

    def log_odds(term, others):
        present, own = torch.zeros(2, len(terms)).bool(), place[term[0]][term[1]]
        present[:, [place[name][cell] for name, cell in others]], present[1, own] = True, True
        # What a set variable's scatter says of its leak and blur is evidence, and no prior.
        absent, there = (odds(present)[0] - odds.scatter.add_to(torch.zeros(present.shape).double(), present))[:, own]
        assert absent.item() == pytest.approx(there.item())
        return absent.item()

    return log_odds


def flaw_chance(nodes, kind, present, possible):
    """Of one set of so many terms, under the model's sites for this kind of flaw."""
    flawed, rate = nodes[f"has_{kind}"]["fn"].probs.item(), nodes[f"{kind}_rate"]["fn"]
    density = stats.beta(rate.concentration1.item(), rate.concentration0.item()).pdf
    some = integrate.fixed_quad(lambda r: r**present * (1 - r) ** (possible - present) * density(r), 0, 1, n=30)[0]
    return flawed * some + (1 - flawed) * (present == 0)


@pytest.mark.parametrize("kind", ["off_target", "leak", "blur"])
def test_a_flaws_odds_are_the_models(model_of, term_odds, kind):
    nodes = sites(model_of(D), {f"has_{kind}": torch.tensor(1.0).double()})
    terms = [(kind, tuple(cell)) for cell in nodes[kind]["fn"].base_dist.probability.nonzero().tolist()]
    chances = np.log([flaw_chance(nodes, kind, count, len(terms)) for count in range(len(terms) + 1)])
    assert [term_odds(term, terms[:count]) for count, term in enumerate(terms)] == pytest.approx(np.diff(chances))


def test_a_hidden_causes_odds_are_the_models(model_of, term_odds):
    nodes, pairs = sites(model_of(D), {}), list(itertools.combinations(range(D), 2))
    density = stats.beta(*(getattr(nodes["pair_rate"]["fn"], f"concentration{side}").item() for side in (1, 0))).pdf

    def chance(present):
        total = 0.0
        for exposed in itertools.product([0, 1], repeat=D):
            if all(exposed[i] and exposed[j] for i, j in present):
                n, absent = len(present), math.comb(sum(exposed), 2) - len(present)
                among = integrate.fixed_quad(lambda r, n, m: r**n * (1 - r) ** m * density(r), 0, 1, (n, absent), 30)
                total += flaw_chance(nodes, "hidden", sum(exposed), D) * among[0]
        return total

    for seed in range(3):
        order = [pairs[index] for index in np.random.default_rng(seed).permutation(len(pairs))]
        terms, chances = [("hidden", pair) for pair in order], [chance(order[:n]) for n in range(len(order) + 1)]
        found = [term_odds(term, terms[:count]) for count, term in enumerate(terms)]
        assert found == pytest.approx(np.diff(np.log(chances)), abs=1e-3)


def test_a_bends_odds_are_the_models(model_of, flawless, term_odds):
    model, graph = model_of(D), torch.diag(torch.ones(D - 1), 1).double()
    given = flawless | {"graph": graph, "is_bent": graph}
    by_lead = [sites(model, given | {"lead_curve": torch.full((D, D), lead)}) for lead in range(SHAPES)]
    nodes = by_lead[0]
    leads, slope = nodes["lead_curve"]["fn"].base_dist.probs[0, 1], nodes["weights"]["fn"].base_dist.probability[0, 1]
    has_curve = torch.stack([each["bends"]["fn"].base_dist.probability[0, 1] for each in by_lead])

    def curves(*shapes):
        return (
            leads @ has_curve.where(torch.isin(torch.arange(SHAPES), torch.tensor(shapes)), 1 - has_curve).prod(1)
        ).item()

    def bend(source, shape):
        return "bends", (source * SHAPES + shape, source + 1)

    edges, bent = (
        [("weights", (i, i + 1)) for i in range(D - 1)],
        [flaw_chance(nodes, "bends", k, D - 1) for k in range(3)],
    )
    cases = [
        (bend(0, 2), edges, bent[1] / bent[0] * slope * curves(2)),
        (bend(1, 0), [*edges, bend(0, 2)], bent[2] / bent[1] * slope * curves(0)),
        (bend(0, 1), [*edges, bend(0, 2), bend(0, 4)], curves(1, 2, 4) / curves(2, 4)),
        (edges[0], [*edges[1:], bend(0, 2)], slope / (1 - slope)),
    ]
    assert [term_odds(term, others) for term, others, _ in cases] == pytest.approx(
        [math.log(case[2]) for case in cases]
    )


def test_an_edges_odds_are_near_the_models_with_the_order_summed_out(model_of, term_odds):
    model, pairs = model_of(D), math.comb(D, 2)
    nodes, rates, counts = sites(model, {}), model.graph_prior.rates.numpy(), np.arange(pairs + 1)[:, None]
    forward = (rates**counts * (1 - rates) ** (pairs - counts)) @ nodes["edge_rate"]["fn"].probs.numpy()
    backward = np.array([flaw_chance(nodes, "loops", count, pairs) for count in range(pairs + 1)])
    places = np.array(list(itertools.permutations(range(D))))

    def chance(edges):
        along = sum((places[:, i] < places[:, j] for i, j in edges), np.zeros(len(places), dtype=int))
        return (forward[along] * backward[len(edges) - along]).mean()

    def error(edge, others):
        found = term_odds(("weights", edge), [("weights", other) for other in others])
        return found - math.log(chance([edge, *others]) / chance(others))

    rng, errors = np.random.default_rng(0), []
    for _ in range(100):
        rate = rng.choice(rates, p=nodes["edge_rate"]["fn"].probs.numpy())
        edge, *others = rng.permutation(list(itertools.combinations(range(D), 2))).tolist()
        errors.append(error(tuple(edge), [tuple(other) for other in others if rng.random() < rate]))
    # How many orders allow an edge depends on the others, and the search has one figure for all.
    assert abs(np.mean(errors)) < 0.15 and np.abs(errors).max() < math.log(3)
    assert abs(error((1, 0), [(0, 1)])) < math.log(1.5)  # closing a loop
