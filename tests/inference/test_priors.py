import networkx as nx
import numpy as np
import pytest

from biols.dataset import Dataset
from biols.errors import InputError
from biols.inference import fit
from biols.metrics import expected_shd
from biols.settings import PriorSettings


def knowing(*edges, **others):
    return PriorSettings(
        edges=[dict(zip(("source", "target", "probability"), edge, strict=True)) for edge in edges], **others
    )


def without_data(prior, names="abcd", **options):
    return fit(Dataset.empty(tuple(names)), prior=prior, **options)


@pytest.mark.parametrize(
    ("edges", "others"),
    [
        ([("a", "b", 0.9)], {}),
        ([("A", "b", 0.9)], {"order": {"b": 10}}),
        ([("a", "b", 0.8), ("b", "c", 0.8), ("c", "d", 0.3)], {}),
        ([("a", "b", 0.5), ("b", "a", 0.4), ("c", "d", 1), ("d", "a", 0)], {}),
        ([("a", "d", 0.6)], {"fixed_order": list("abcd")}),
    ],
)
def test_stated_probabilities_come_back_without_data(edges, others):
    probabilities = without_data(knowing(*edges, **others)).edge_probabilities()
    for source, target, stated in edges:
        found = probabilities["abcd".index(source.lower()), "abcd".index(target)]
        assert found == pytest.approx(stated, abs=0.035 if 0 < stated < 1 else 1e-12)


def test_heavier_variables_come_earlier_as_plackett_luce_says():
    probabilities = without_data(knowing(order={"a": 4.0, "b": 1.0})).edge_probabilities()
    assert probabilities[0, 1] / (probabilities[0, 1] + probabilities[1, 0]) == pytest.approx(0.8, abs=0.03)


def test_a_stated_degree_sets_the_expected_edges():
    assert without_data(knowing(degree=2), "abcdefghijkl").edge_probabilities().sum() == pytest.approx(24, rel=0.02)


def test_the_scale_free_prior_makes_hubs():
    def largest_hub(sparsity):
        posterior = without_data(knowing(degree=1, sparsity=sparsity), "abcdefghijklmnopqrst")
        return (posterior.weights != 0).sum(2).amax(1).double().mean()

    assert largest_hub("scale_free") > 1.3 * largest_hub("erdos_renyi")


def test_the_degree_is_learned(world, play):
    def doubt_about_an_unset_variable(degree):
        data = play(world(nodes=10, degree=degree), [([j], 40, 5) for j in range(9)])
        probabilities = fit(data).edge_probabilities()
        return probabilities[9].sum() + probabilities[:, 9].sum()

    assert doubt_about_an_unset_variable(3) > 2 * doubt_about_an_unset_variable(0.3)


def test_certain_knowledge_outweighs_data_and_warm_starts(world, play):
    environment = world(nodes=4, degree=1)
    data = play(environment, [([j], 300, 5) for j in range(4)])
    source, target = np.argwhere(environment.truth.adjacency)[0]
    posterior = fit(data, prior=knowing((f"z{target}", f"z{source}", 1)), previous=fit(data))
    assert posterior.edge_probabilities()[target, source] == pytest.approx(1)
    assert all(nx.is_directed_acyclic_graph(graph) for graph in posterior.graphs())
    posterior = fit(data, prior=knowing((f"z{source}", f"z{target}", 0)), previous=fit(data))
    assert not posterior.weights[:, source, target].any()
    assert not np.triu(fit(data, prior=knowing(fixed_order=["z3", "z2", "z1", "z0"])).edge_probabilities()).any()


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (knowing(("a", "b", 1), ("b", "c", 1), ("c", "a", 1)), "a -> b -> c -> a"),
        (knowing(("a", "b", 0.9), ("b", "c", 0.9), ("c", "a", 0.9)), "a -> b -> c -> a"),
        (knowing(("c", "a", 0.2), fixed_order=["a", "b", "c"]), "a -> b -> c -> a"),
        (knowing(("a", "b", 0.7), ("b", "a", 0.7)), "a -> b -> a"),
        (knowing(("a", "a", 0.1)), "a -> a"),
        (knowing(fixed_order=["a", "b", "a"]), "a -> b -> a"),
        (knowing(("a", "b", 0), ("a", "b", 1)), "both 0 and 1"),
        (knowing(order={"aa": 1}), "Did you mean 'a'"),
    ],
)
def test_contradictions_are_refused_by_name(prior, message):
    with pytest.raises(InputError, match=message):
        without_data(prior)


def test_an_earlier_posterior_becomes_the_prior_by_name(world, play):
    environment = world(nodes=5, degree=1.5)
    earlier = fit(play(environment, [([j], 30, 3) for j in range(5)]))
    carried = without_data(knowing(), ["new", *earlier.names[::-1]], earlier=earlier).edge_probabilities()
    assert np.abs(carried[:0:-1, :0:-1] - earlier.edge_probabilities()).max() < 0.06

    little = play(environment, [([j], 10, 1) for j in range(5)], seed=1)
    with_it, alone = (fit(little, earlier=source).edge_probabilities() for source in (earlier, None))
    assert expected_shd(with_it, environment.truth.adjacency) < expected_shd(alone, environment.truth.adjacency)
