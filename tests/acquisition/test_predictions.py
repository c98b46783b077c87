"""The closed forms behind the scores, against simulation."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy import stats

from biols.acquisition import Design, Designs
from biols.acquisition.gains.visibility import Visibility
from biols.acquisition.search.snapping import Snapping
from biols.acquisition.strategies.information_gain import overlap
from biols.dataset import Dataset
from biols.inference.forecasts.designs import Variation
from biols.inference.forecasts.discrimination import Discrimination
from biols.inference.forecasts.response import Response
from biols.inference.mechanisms.curves import SHAPES, Curves
from biols.inference.mechanisms.flaws import Flaws, Shocks, simulate
from biols.inference.posterior.parts import Draws
from biols.interventions import Interventions
from biols.scm import SCM

CPU = torch.device("cpu")
STRAIGHT_FLAWS = ["leak", "hidden cause", "loop", "off-target effect"]


def test_response_matches_sampling_from_each_draw(prior, space, altered):
    rng = np.random.default_rng(0)
    places = np.stack([rng.permutation(5) for _ in range(2)])
    weights = np.stack([np.triu(rng.normal(size=(5, 5)), 1)[place][:, place] for place in places])
    noise, intercept = rng.uniform(0.5, 2, (2, 5)), rng.normal(size=(2, 5))
    draws = {"weights": weights, "noise": noise, "intercept": intercept, "order": places.argsort(1)}
    posterior = altered(prior, **{key: torch.tensor(value) for key, value in draws.items()})
    contrasts = rng.normal(size=(5, 3))
    targets = np.array([[0, 0, 0, 0, 0], [0, 1, 0, 0, 0], [1, 0, 1, 1, 0], [1, 1, 1, 1, 1]], bool)
    mean, deviation = rng.uniform(-6, 6, (4, 5)), rng.uniform(0, 5, (4, 5))
    snapping = Snapping(space, CPU)
    designs = snapping.designs(torch.tensor(targets), *snapping.moments(torch.tensor(mean), torch.tensor(deviation)))
    predicted = posterior.response(torch.tensor(contrasts), 2).moments(designs)
    for draw, candidate in np.ndindex(2, 4):
        design = Design(targets[candidate], mean[candidate], deviation[candidate])
        values = dataclasses.replace(space, samples=40_000).draw(design, rng)
        sampled = SCM(space.names, weights[draw], noise[draw], intercept[draw]).sample(values, rng) @ contrasts
        assert (np.abs(predicted[0][candidate, draw].numpy() - sampled.mean(0)) < 0.03 * sampled.std(0)).all()
        assert predicted[1][candidate, draw].numpy() == pytest.approx(sampled.var(0), rel=0.04)


@pytest.mark.parametrize("stage", ["prior", "posterior"])
def test_every_draw_has_the_effects_of_its_graph_without_the_edges_into_the_targets(request, space, lab, stage):
    state, design = request.getfixturevalue(stage), lab.setting("b")
    models = Response(state.draws, torch.eye(5).double())
    total = models.total(Snapping(space, CPU).of_design(design))[0]
    assert total.numpy() == pytest.approx(np.linalg.inv(np.eye(5) - state.weights.numpy() * ~design.targets), abs=1e-9)


@pytest.mark.parametrize(("sharpening", "z"), [(0.0, 2.0), (0.3, 0.0), (4.0, 2.5)])
def test_overlap_is_the_bhattacharyya_coefficient(sharpening, z):
    grid = np.linspace(-40, 40, 8001)
    with_edge = stats.norm.pdf(grid, z * sharpening**0.5, (1 + sharpening) ** 0.5)
    integral = np.trapezoid(np.sqrt(stats.norm.pdf(grid) * with_edge), grid)
    assert overlap(torch.tensor(sharpening), torch.tensor(z**2)).item() == pytest.approx(integral, rel=1e-5)


def test_predicted_precision_is_what_the_next_posterior_has(lab, posterior, opening_data, space):
    design = lab.setting("ad", deviation=8.0)
    after = lab.posterior(Dataset.concatenate([opening_data, lab.run([design] * 2, seed=1)]))
    stakes = torch.zeros(5, 5).double()
    stakes[0, 1], stakes[3, 2] = 1, 2  # the posterior's error of b -> c also holds its doubt about a -> c
    edges = posterior.edge_precision(stakes, Designs.of_experiments([], space, CPU), np.random.default_rng(0))
    sharpening = edges.sharpening(Snapping(dataclasses.replace(space, samples=40), CPU).of_design(design))[0]
    predicted = (edges.variance / (1 + sharpening)).sqrt()
    assert edges.by_edge(edges.stake).numpy() == pytest.approx(stakes.numpy(), abs=0.02)
    assert sharpening.min() > 1
    assert predicted.numpy() == pytest.approx(after.edges.weight_deviation[edges.source, edges.child].numpy(), rel=0.3)


def test_a_whole_effect_has_the_variance_of_that_sum_of_weights(lab, space):
    observed = lab.posterior(lab.run([lab.setting(name) for name in "abcde"], observed=True))
    paths, stakes = torch.eye(5).double(), torch.zeros(5, 5).double()
    paths[0, 1], paths[0, 3], stakes[0, 2] = 2.0, -3.0, 1.0
    edges = observed.edge_precision(stakes, Designs.of_experiments([], space, CPU), np.random.default_rng(0), paths)
    sums = 2 * observed.weights[:, 1, 2] - 3 * observed.weights[:, 3, 2]
    assert edges.variance.sqrt().numpy() == pytest.approx(sums.std().item(), rel=0.2)


@pytest.mark.parametrize(("deviation", "limit"), [(3.0, 5.0), (1e6, 7.0)])
def test_visible_share_matches_sampling(posterior, scm, space, lab, altered, deviation, limit):
    ceiling = torch.tensor([torch.inf, limit, torch.inf, torch.inf, torch.inf]).double()
    evidence = dataclasses.replace(posterior.evidence, visible_low=-ceiling, visible_high=ceiling)
    truth = {field: torch.tensor(getattr(scm, field))[None] for field in ("weights", "noise", "intercept")}
    saturating = altered(posterior, evidence=evidence, order=torch.tensor([[0, 1, 3, 2, 4]]), **truth)
    design, rng = lab.setting("a", deviation), np.random.default_rng(0)
    z = scm.sample(dataclasses.replace(space, samples=10_000).draw(design, rng), rng)
    snapping = Snapping(space, CPU)
    share = Visibility(saturating, snapping).share(snapping.of_design(design))
    # Once b is seen to saturate, the others are trusted within their ranges. Each variable is counted on its own.
    assert share.item() == pytest.approx((np.abs(z[:, 1:]) < [limit, 8, 8, 8]).mean(0).prod(), abs=0.04)


def flawed_draws(*kinds):
    """Two draws of a -> b -> c -> d, a -> c and e, with these flaws."""
    rng = np.random.default_rng(0)

    def drawn(cells, low, high, *shape):
        numbers = torch.zeros(2, *shape).double()
        numbers[:, *cells] = torch.tensor(rng.uniform(low, high, (2, len(cells[0]))))
        return numbers

    weights = drawn(([0, 1, 2, 0], [1, 2, 3, 2]), 0.4, 1.0, 5, 5) + ("loop" in kinds) * drawn(
        ([2], [1]), -0.7, 0.5, 5, 5
    )
    intercept, noise = torch.tensor(rng.normal(size=(2, 5))), torch.tensor(rng.uniform(0.5, 2, (2, 5)))
    hidden, is_bent = drawn(([0, 1], [3, 4]), 0.3, 0.7, 5, 5), "bend" in kinds
    flaws = dataclasses.replace(
        Flaws.none(noise, torch.zeros(5).double()),
        correlation=("hidden cause" in kinds) * (hidden + hidden.mT),
        leak=("leak" in kinds) * drawn(([1, 2, 4],), 0.2, 0.6, 5),
        off_target=("off-target effect" in kinds) * drawn(([0, 1, 2, 3], [4, 2, 0, 1]), 0.3, 0.8, 5, 5),
        bends=torch.tensor(rng.normal(size=(2, is_bent * 1, SHAPES)) * 0.6 ** np.arange(SHAPES)),
        bent=torch.tensor([[1, 2]])[: is_bent * 1],
        centre=torch.tensor(rng.normal(size=5)),
        **Curves.of(torch.tensor(rng.normal(0, 2, (500, 5))))._asdict(),
    )
    return Draws(weights, intercept, noise, torch.arange(5).expand(2, -1), flaws)


def variations(space, base_targets):
    """Each variable set anew, besides or among these targets."""
    rng, snapping, each = np.random.default_rng(1), Snapping(space, CPU), torch.eye(5).bool()
    targets = torch.tensor(np.isin(space.names, list(base_targets)))[None]
    mean, deviation = torch.tensor(rng.uniform(-3, 3, (2, 5))), torch.tensor(rng.uniform(0.5, 3, (2, 5)))
    designs = snapping.designs(targets | each, mean[1].where(each, mean[0]), deviation[1].where(each, deviation[0]))
    variation = Variation(snapping.designs(targets, mean[:1], deviation[:1]), torch.arange(5), mean[1], deviation[1])
    return designs, dataclasses.replace(designs, variation=variation)


def simulated(draws, targets, values, shocks):
    """`(p, n, d)`, where `values` has a row for each of the `(p, n, d)` shocks."""
    done, nothing = Interventions(targets.to(torch.int8), values * targets, targets), shocks.new_zeros(())
    return simulate(draws.mechanisms, draws.flaws, done, Shocks(shocks, nothing, nothing))[0]


def white_rows(rows):
    """`(rows, 10)`, with a mean of exactly 0 and a covariance of exactly the identity."""
    rows = np.random.default_rng(2).standard_normal((rows, 10))
    return torch.tensor(np.linalg.qr(rows - rows.mean(0)).Q * len(rows) ** 0.5)


@pytest.mark.parametrize("base_targets", ["", "b", "acd"])
@pytest.mark.parametrize("kinds", [*([kind] for kind in STRAIGHT_FLAWS), STRAIGHT_FLAWS], ids=[*STRAIGHT_FLAWS, "all"])
def test_response_with_flaws_matches_simulation(space, kinds, base_targets):
    draws, (designs, shortcut) = flawed_draws(*kinds), variations(space, base_targets)
    contrasts, white = torch.tensor(np.random.default_rng(0).normal(size=(5, 3))), white_rows(20)
    targets, mean, deviation = (part[:, None, None] for part in (designs.targets, designs.mean, designs.deviation))
    y = simulated(draws, targets, mean + deviation * white[:, 5:], white[:, :5]) @ contrasts
    for given in (designs, shortcut):
        found = Response(draws, contrasts).moments(given)
        assert found[0].numpy() == pytest.approx(y.mean(2).numpy(), abs=1e-6)
        assert found[1].numpy() == pytest.approx(y.var(2, correction=0).numpy(), rel=1e-6)


@pytest.mark.parametrize(
    "kinds", [["bend"], ["bend", "leak", "hidden cause", "off-target effect"]], ids=["bend", "all"]
)
def test_response_with_a_bend_has_the_mean_and_the_linear_part_of_the_variance(space, kinds):
    draws, (designs, shortcut), white = flawed_draws(*kinds), variations(space, "a"), white_rows(10_000)
    targets, mean, deviation = (part[:, None, None] for part in (designs.targets, designs.mean, designs.deviation))
    z = simulated(draws, targets, mean + deviation * white[:, 5:], white[:, :5])
    linear_part = (white.T @ z / len(white)).square().sum(2)
    for given in (designs, shortcut):
        found = Response(draws, torch.eye(5).double()).moments(given)
        assert ((found[0] - z.mean(2)) / z.std(2)).abs().max() < 0.03
        assert found[1].numpy() == pytest.approx(linear_part.numpy(), rel=0.04)


def held_at(draw, targets, values, z, is_held, shocks):
    """What one draw makes of `(n, d)` rows with some variables held exactly at `z`, and the clamps' other effects."""
    intercept = draw.intercept[:, None] + ((values - draw.flaws.centre) * targets) @ draw.flaws.off_target
    flaws = dataclasses.replace(draw.flaws, leak=0 * draw.flaws.leak, off_target=0 * draw.flaws.off_target)
    return simulated(dataclasses.replace(draw, intercept=intercept, flaws=flaws), is_held, z, shocks)[..., 0, :, :]


def free_log_density(draw, targets, values, z):
    """Straight edges leave the free variables jointly Gaussian; with a bend, each is so given all the others."""
    free, units = ~targets, torch.eye(5).double()[:, None, None].expand(-1, 1, len(z), -1)
    if len(draw.flaws.bent):
        mean = held_at(draw, targets, values, z, ~units.bool(), 0 * units).diagonal(dim1=0, dim2=2)
        loadings = draw.flaws.noise_root(draw.noise)[0]
    else:
        mean = held_at(draw, targets, values, z, targets, 0 * units[0])
        loadings = (held_at(draw, targets, values, z, targets, units) - mean)[:, 0]
    gaussian = stats.multivariate_normal(cov=loadings[:, free].T @ loadings[:, free])
    return gaussian.logpdf((z - mean)[:, free]).sum() + z[:, free].numel() * np.log(2 * np.pi) / 2


@pytest.mark.parametrize(
    "kinds", [*([kind] for kind in [*STRAIGHT_FLAWS, "bend"]), STRAIGHT_FLAWS], ids=[*STRAIGHT_FLAWS, "bend", "all"]
)
def test_discrimination_with_flaws_scores_simulated_rows_by_each_draws_density(space, kinds):
    draws, designs = flawed_draws(*kinds), variations(space, "a")[1]
    shocks = torch.tensor(np.random.default_rng(0).standard_normal((2, 2, 6, 5)))
    found = Discrimination(draws).log_likelihoods(designs, shocks)
    for design, targets in enumerate(designs.targets):
        values = designs.mean[design] + designs.deviation[design] * shocks[1]
        z = simulated(draws, targets, values, shocks[0])
        for a, b in np.ndindex(2, 2):
            expected = free_log_density(draws.take(torch.tensor([b])), targets, values[a], z[a])
            assert found[design, a, b].item() == pytest.approx(expected, abs=1e-5)
