import tracemalloc

import numpy as np
import pytest

from biols.agent import Campaign
from biols.agent.store.rows import Pile, by_experiment
from biols.dataset import ROW_FIELDS, Dataset


def rows(label, count=3, dtype=np.int16, **extra):
    x = np.random.default_rng(len(label)).integers(0, 99, (count, 2)).astype(dtype)
    return Dataset.of(x, np.full((count, 2), len(label)), experiment=[label] * count, **extra)


def assert_same(found, expected):
    assert found.columns == expected.columns
    for field in ROW_FIELDS:
        np.testing.assert_array_equal(getattr(found, field), getattr(expected, field), strict=True)


def test_mixed_experiments_keep_their_order_and_that_of_their_rows():
    data = Dataset.of(np.arange(5), np.zeros((5, 1)), experiment=list("babca"))
    split = [(label, part.x.ravel().tolist()) for label, part in by_experiment(data).items()]
    assert split == [("b", [0, 2]), ("a", [1, 4]), ("c", [3])]


def test_a_pile_joins_as_concatenate_does_and_leaves_earlier_results_alone():
    a, b, c, d = rows("a"), rows("bb", 9), rows("ccc", 1, np.float32, columns=["p", "q"]), rows("d", 1)
    histories = [[a], [a, b], [a, b], [a, b, d], [a, b, d, c], [a, b], [a, b, rows("ee", 1)], [b, a, d]]
    pile = Pile()
    for joined, parts in zip([pile.join(parts) for parts in histories], histories, strict=True):
        assert_same(joined, Dataset.concatenate(parts))


def test_a_pile_leaves_old_rows_where_they_are():
    parts, pile = [rows("a", 20), rows("b"), rows("c")], Pile()
    _, second, third = (pile.join(parts[:count]) for count in (1, 2, 3))
    assert np.shares_memory(second.x, third.x)


def test_arrays_given_to_or_taken_from_a_campaign_stay_the_callers(lab, measure):
    for seed in range(3):
        values = np.full((9, 3), np.nan)
        x = measure(values, seed)
        lab.tell(None, x, values=values)
        x[:] = 0
        lab.data.x[:] = 0
        assert_same(lab.data, Campaign.open(lab.directory).data)


def test_fit_holds_a_files_readouts_once(tmp_path, monkeypatch, lab):
    """`lab` has done the imports, which would count too."""
    x = np.random.default_rng(0).integers(0, 256, (4000, 128, 128), dtype=np.uint8)
    values = np.repeat([[1, np.nan], [np.nan, 1]], 2000, axis=0)
    np.savez(tmp_path / "data.npz", x=x, values=values)

    def stop(data, **_):
        raise MemoryError(tracemalloc.get_traced_memory()[1] / data.x.nbytes)

    monkeypatch.setattr("biols.inference.fit", stop)
    tracemalloc.start()
    with pytest.raises(MemoryError) as stopped:
        Campaign.fit(tmp_path / "c", [tmp_path / "data.npz"], {"tracking": {"enabled": False}})
    tracemalloc.stop()
    assert 1 < stopped.value.args[0] < 1.5
