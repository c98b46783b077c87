"""Results as labs deliver them."""

import numpy as np
import pandas as pd
import pytest

from biols.agent import Campaign
from biols.errors import InputError


@pytest.fixture
def rows(lab, fill_sheet):
    return fill_sheet(lab.sheet(lab.ask().id))


@pytest.fixture
def old_rows(measure):
    """Data from before the campaign, outside its range: no labels, and two sets of targets."""
    values = np.full((20, 3), np.nan)
    values[:10, 1] = np.linspace(-30, 30, 10)
    return [
        {"do(b)": "" if np.isnan(b) else b} | {f"r{index + 1}": number for index, number in enumerate(x)}
        for b, x in zip(values[:, 1], measure(values, seed=9), strict=True)
    ]


def states(campaign):
    return {experiment.id: (experiment.state, experiment.rows) for experiment in campaign.experiments}


@pytest.mark.parametrize("without", [(), ("sample",), ("experiment",), ("sample", "experiment")])
def test_a_sheet_finds_its_experiment_and_telling_it_again_changes_nothing(lab, rows, save_table, contents, without):
    lab.tell_files([save_table(rows, without=without)])
    assert states(lab) == {"exp001": ("told", 12)}
    before = contents(lab.directory)
    renumbered = save_table([row | {"sample": n} for n, row in enumerate(rows)], "renumbered.csv")
    for again in (
        save_table(rows[::-1]),
        renumbered,
        save_table(rows[3:7], "part.csv", without=("sample", "experiment")),
    ):
        [receipt] = lab.tell_files([again])
        assert "already told" in receipt.message
    assert contents(lab.directory) == before


def test_parts_in_any_order_add_up_to_the_sheet(lab, rows, save_table):
    [receipt] = lab.tell_files([save_table(rows[:6:-1])])
    assert "no result for 7 of the 12" in receipt.message
    assert not lab.pending
    [receipt] = lab.tell_files([save_table(rows[:9])])
    assert (receipt.added, receipt.corrected) == (7, 0)
    assert lab.data.x[:, 0].tolist() == [row["r1"] for row in rows]


def test_a_correction_replaces_its_row_and_the_earlier_one_is_kept(lab, rows, save_table):
    lab.tell_files([save_table(rows)])
    target = f"do({lab.experiments[0].targets[0]})"
    [receipt] = lab.tell_files([save_table([rows[4] | {target: 9.5, "r1": 1.25}])])
    assert (receipt.added, receipt.corrected) == (0, 1)
    assert "1 set otherwise than asked" in receipt.message
    assert (len(lab.data), lab.data.x[4, 0], np.nanmax(lab.data.values[4])) == (12, 1.25, 9.5)
    assert np.load(lab.directory / lab.experiments[0].versions[0])["x"][4, 0] == rows[4]["r1"]


def test_a_second_measurement_under_the_same_ids_never_displaces_the_first(lab, rows, fill_sheet, save_table):
    lab.tell_files([save_table(rows)])
    [receipt] = lab.tell_files([save_table([row | {"r1": 1000 * row["r1"]} for row in rows])])
    assert receipt.corrected == 12
    again = fill_sheet(lab.sheet("exp001"), seed=1)
    with pytest.raises(InputError, match="wholly different results"):
        lab.tell_files([save_table(again)])
    lab.tell_files([save_table([row | {"experiment": "again"} for row in again])])
    assert states(lab) == {"exp001": ("told", 12), "again": ("told", 12)}


def test_a_forgotten_pair_column_can_be_added(lab, old_rows, save_table):
    lab.tell_files([save_table(old_rows)])
    lab.tell_files([save_table([row | {"pair": f"mouse {n % 10}"} for n, row in enumerate(old_rows)])])
    assert (len(lab.data), len(set(lab.data.pair))) == (20, 10)


def test_unasked_data_forms_experiments_by_targets_and_a_growing_file_adds_only_its_new_rows(lab, old_rows, save_table):
    lab.tell_files([save_table(old_rows[:15])])
    lab.tell_files([save_table(old_rows)])
    assert states(lab) == {"data001": ("told", 10), "data002": ("told", 10)}
    assert np.nanmax(lab.data.values) == 30


def test_a_changed_row_without_an_id_is_ambiguous_until_its_experiment_is_withdrawn(lab, old_rows, save_table):
    lab.tell_files([save_table(old_rows)])
    old_rows[0]["r1"] = 0.5
    with pytest.raises(InputError, match=r"results\.csv.*repeat 9 of the 10 rows of 'data001'"):
        lab.tell_files([save_table(old_rows)])
    lab.withdraw("data001")
    lab.tell_files([save_table(old_rows)])
    assert (len(lab.data), lab.data.x[0, 0]) == (20, 0.5)


def test_files_that_reuse_labels_and_ids_lose_no_row(lab, old_rows, save_table):
    first, second = (
        [row | {"experiment": 1, "sample": n} for n, row in enumerate(old_rows[i : i + 10])] for i in (0, 10)
    )
    lab.tell_files([save_table(first, "a.csv"), save_table(second, "b.csv")])
    assert states(lab) == {"1": ("told", 10), "1.2": ("told", 10)}
    with pytest.raises(InputError, match="wholly different results"):
        lab.tell_files([save_table([row | {f"r{n}": -row[f"r{n}"] for n in range(1, 6)} for row in first])])


def test_a_label_from_old_data_is_never_used_for_a_new_sheet(lab, old_rows, save_table):
    lab.tell_files([save_table([row | {"experiment": "EXP001"} for row in old_rows[:10]])])
    assert lab.ask().id == "exp002"


def test_coarse_readouts_that_agree_by_chance_are_all_kept(lab):
    rng, values = np.random.default_rng(0), np.full((30, 3), np.nan)
    for _ in range(2):
        lab.tell(None, rng.integers(0, 2, size=(30, 4)), values=values)
    assert len(lab.data) == 60


def test_numbered_pairs_of_different_files_stay_apart(lab, old_rows, save_table):
    paired = [row | {"pair": n % 5} for n, row in enumerate(old_rows)]
    lab.tell_files([save_table(paired[:5] + paired[10:15], "a.csv"), save_table(paired[5:10] + paired[15:], "b.csv")])
    assert np.unique(lab.data.pair, return_counts=True)[1].tolist() == [2] * 10


def test_withdrawn_rows_stay_out_until_restored(lab, rows, old_rows, save_table):
    lab.tell_files([save_table(rows), save_table(old_rows, "old.csv")])
    lab.withdraw("exp001")
    [receipt] = lab.tell_files([save_table(rows)])
    assert "withdrawn" in receipt.message
    assert (len(lab.data), lab.rounds[-1]["samples"], int(lab.posterior.clamped_rows.sum())) == (20, 20, 10)
    lab.restore("exp001")
    assert len(lab.data) == 32


def test_results_of_a_cancelled_experiment_are_still_taken(lab, rows, save_table):
    lab.withdraw("exp001")
    lab.tell_files([save_table(rows)])
    assert states(lab) == {"exp001": ("told", 12)}


def test_one_bad_file_keeps_the_others_out(lab, rows, old_rows, save_table, contents):
    before, blank = contents(lab.directory), dict.fromkeys(["do(a)", "do(b)", "do(c)"], "")
    with pytest.raises(InputError, match=r"no do\(\) column has a value"):
        lab.tell_files([save_table(old_rows, "old.csv"), save_table([row | blank for row in rows])])
    with pytest.raises(InputError, match="different results for the same samples"):
        lab.tell_files([save_table(rows), save_table([rows[0] | {"r1": 0.5}], "other.csv")])
    assert contents(lab.directory) == before


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x[:5], "x has 5 rows, but exp002 asked for 12"),
        (lambda x: x[:, :4], r"shape \(4,\)"),
        (lambda x: np.where(x == x[3, 1], "spilt", x.astype(str)), "row 3 has 'spilt'"),
        (lambda x: x * np.nan, "empty in every row"),
        (lambda x: None, "x must be an array"),
    ],
)
def test_bad_arrays_are_refused_and_nothing_is_written(lab, measure, contents, spoil, message):
    first, second = lab.ask_many(2)
    lab.tell(first.id, measure(first.values))
    before = contents(lab.directory)
    with pytest.raises(InputError, match=message):
        lab.tell(second.id, spoil(measure(second.values)))
    assert contents(lab.directory) == before


def test_data_that_the_model_refuses_is_not_kept(lab, measure, contents):
    lab.configure({"posterior.readout": "identity"})
    experiment = lab.ask()
    before = contents(lab.directory)
    with pytest.raises(InputError, match="identity"):
        lab.tell(experiment.id, measure(experiment.values))
    assert contents(lab.directory) == before


def test_data_frames_match_by_name(lab, measure):
    first, second = lab.ask_many(2)
    columns = list("vwxyz")
    lab.tell(first.id, pd.DataFrame(measure(first.values), columns=columns))
    x, values = pd.DataFrame(measure(second.values), columns=columns), pd.DataFrame(second.values, columns=list("ABC"))
    lab.tell(second.id, x.iloc[:, ::-1], values=values.iloc[:, ::-1])
    np.testing.assert_array_equal(lab.data.x[12:], x)
    np.testing.assert_array_equal(lab.data.values[12:], second.values)


def test_fit_joins_the_variables_of_its_files_and_is_open_to_ask(tmp_path, lab_config, old_rows, save_table):
    other = [{"do(A)": n} | {key: -row[key] for key in row if key != "do(b)"} for n, row in enumerate(old_rows)]
    files = [save_table(old_rows), save_table(other, "other.csv")]
    config = {key: value for key, value in lab_config.items() if key != "design"}
    campaign = Campaign.fit(tmp_path / "fit", files, config, report=False)
    assert campaign.space.names == ("b", "A")
    assert (campaign.space.low.tolist(), campaign.space.high.tolist()) == ([-30, 0], [30, 19])
    assert campaign.ask().id == "exp001"
    assert len(Campaign.fit(tmp_path / "fit", files, config, report=False).rounds) == 1
    with pytest.raises(InputError, match="different campaign"):
        Campaign.fit(tmp_path / "fit", [save_table([row | {"r1": row["r2"]} for row in old_rows])], config)


def test_wavelengths_are_names_and_values_may_be_a_mapping(lab, measure):
    first, second = lab.ask_many(2)
    wavelengths = np.arange(400, 450, 10)
    lab.tell(first.id, pd.DataFrame(measure(first.values), columns=wavelengths))
    x = pd.DataFrame(measure(second.values), columns=wavelengths.astype(float))
    lab.tell(second.id, x.iloc[:, ::-1], values={"do(c)": 2})
    np.testing.assert_array_equal(lab.data.x[12:], x)
    np.testing.assert_array_equal(lab.data.values[12:], [[np.nan, np.nan, 2]] * 12)
    np.testing.assert_array_equal(lab.posterior.latents(x.iloc[:, ::-1]), lab.posterior.latents(x.to_numpy()))
    with pytest.raises(InputError, match=r"differ from the campaign's in \['440', '450.0'\]"):
        lab.tell(None, x.rename(columns={440: 450}), values={})
    with pytest.raises(InputError, match="Give that column in values="):
        lab.tell(None, x.assign(**{"do(a)": 1}), values={})
