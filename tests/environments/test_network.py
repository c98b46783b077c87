import json
from pathlib import Path

import numpy as np
import pytest

from biols.errors import InputError

ECOLI = Path(__file__).parents[3] / "shared/data/networks/ecoli70.json"
GAUSSIAN = {
    "nodes": ["b", "a"],
    "arcs": [["a", "b"]],
    "cpds": {
        "a": {"coefficients": {"(Intercept)": [3]}, "variance": [4], "parents": []},
        "b": {"coefficients": {"(Intercept)": [-1], "a": [0.5]}, "variance": [0.25], "parents": ["a"]},
    },
}


@pytest.fixture
def load(world, tmp_path):
    def load(content, **keys):
        is_json = isinstance(content, dict)
        path = tmp_path / ("net.json" if is_json else "net.csv")
        path.write_text(json.dumps(content) if is_json else content, encoding="utf-8")
        return world(network=str(path), **keys)

    return load


@pytest.mark.parametrize(
    "text",
    [
        "source,target,weight\nRaf,Mek,1.5\nMek,NA,-0.25\nalone,Raf,0\n",
        "\ufeffMy network;;\n\nWeight;Source;Target\n1,5;Raf;Mek\n;;\n-0,25; mek ;NA\n0;alone;Raf\n",
    ],
)
def test_an_edge_list_gives_its_graph_however_it_is_saved(load, text):
    truth = load(text).truth
    assert truth.names == ("Raf", "Mek", "NA", "alone")
    assert np.array_equal(truth.weights, np.diag([1.5, -0.25, 0], k=1))


def test_json_gives_intercepts_and_variances_and_the_scale_multiplies_deviations(load):
    environment = load(GAUSSIAN, noise_scale=4)
    assert environment.truth.weights.tolist() == [[0, 0], [0.5, 0]]
    assert environment.truth.noise.tolist() == [2, 8]
    assert environment.truth.intercept.tolist() == [-1, 3]
    assert environment.limits[0].high == 20


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("source,target,weight\na,b,1\nb,c,1\nc,a,1\n", "net.csv: The network has a cycle: a -> b -> c -> a"),
        ("source,target,weight\na,b,1\nb,b,1\n", "cycle: b -> b"),
        ("source,target\na,b\n", "one column 'weight'"),
        ("source,target,weight\na,b,1\nb,c,\n", "row 3, column 'weight'"),
        ("source,target,weight\na,b,strong\n", "'strong' is not a number"),
        ("source,target,weight\na,b,1\nA,B,2\n", "row 3.*already has an edge"),
        ("source,target,weight\na,b,1\n,b,2\n", "row 3, column 'source'"),
        ("source,target,weight\na,b,1\nDrawn in May\n", "row 3, column 'target'"),
        ("source,target,weight\n", "needs 2 to"),
        (GAUSSIAN | {"arcs": [["b", "a"]]}, "a -> b must be in both arcs and coefficients"),
        (GAUSSIAN | {"nodes": ["a", "b", "c"]}, "'c' must be in both nodes and cpds"),
        (GAUSSIAN | {"cpds": {"a": {"coefficients": {}, "variance": [-1]}}}, "cpds.a.variance.0"),
        ({"nodes": []}, "net.json: arcs: Field required"),
    ],
)
def test_a_malformed_network_is_refused_by_place(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_a_node_count_that_disagrees_with_the_file_is_refused(load):
    with pytest.raises(InputError, match="nodes is 3"):
        load(GAUSSIAN, nodes=3)


@pytest.mark.skipif(not ECOLI.exists(), reason="the ECOLI70 network is not distributed with the project")
def test_ecoli70_has_its_published_size(world):
    truth = world(network=str(ECOLI)).truth
    assert (len(truth.names), truth.adjacency.sum()) == (46, 70)
