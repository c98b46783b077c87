"""Rows that are told again count once, and rows that merely look alike all count."""

import numpy as np
import pandas as pd
import pytest

from biols.errors import InputError

READOUT = ["r1", "r2", "r3", "r4", "r5"]
NUMBERS = ["do(a)", "do(b)", *READOUT]


def plate(seed=0, ids="S{:03}", first=1):
    """Ten rows each that set a, b and nothing, with every digit of a float64."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(30, 3)) @ rng.normal(size=(3, 5)) + rng.normal(size=(30, 5)), columns=READOUT)
    for name, rows in (("a", table.index < 10), ("b", table.index >= 20)):
        table[f"do({name})"] = np.where(rows, rng.uniform(-5, 5, 30), np.nan)
    return table.assign(sample=[ids.format(first + row) for row in table.index]) if ids else table


@pytest.fixture
def tell(lab, tmp_path):
    """Tell a table, and give the rows added, corrected and in use."""

    def call(table, name="table.csv", **options):
        save = {"csv": table.to_csv, "xlsx": table.to_excel, "parquet": table.to_parquet}[name.partition(".")[2]]
        save(tmp_path / name, index=False, **options)
        receipts = lab.tell_files([tmp_path / name])
        return sum(receipt.added for receipt in receipts), sum(receipt.corrected for receipt in receipts), len(lab.data)

    return call


@pytest.mark.parametrize("labels", [{}, {"experiment": "plate"}])
@pytest.mark.parametrize("ids", [None, "S{:03}", "{}"])
def test_another_format_or_order_changes_nothing(lab, tell, contents, ids, labels):
    table = plate(ids=ids).assign(**labels)
    tell(table)
    before, shuffled = contents(lab.directory), table.sample(frac=1, random_state=0)
    single = shuffled.astype(dict.fromkeys(NUMBERS, np.float32))
    for again in (shuffled, shuffled[:1]):
        assert tell(again, "again.xlsx") == (0, 0, 30)
        for digits in ("%.15g", "%.7g", "%.4f", "%.2f", "%.2e"):
            assert tell(again, float_format=digits) == (0, 0, 30)
    assert tell(single, "again.parquet") == tell(single) == (0, 0, 30)
    assert tell(shuffled.round({"r1": 1, "r2": 3, "do(a)": 2})) == (0, 0, 30)
    assert tell(shuffled.assign(sample=range(1, 31)), "renumbered.xlsx") == (0, 0, 30)
    assert contents(lab.directory) == before


def test_more_digits_correct_a_rounded_table(lab, tell):
    tell(plate(ids=None), float_format="%.2f")
    assert tell(plate(ids=None)) == (0, 30, 30)
    assert sorted(lab.data.x[:, 0]) == sorted(plate()["r1"])


@pytest.mark.parametrize("ids", ["S{:03}", "{}"])
@pytest.mark.parametrize("change", [{"r2": 1.5}, {"do(a)": 2.0}, {"do(a)": np.nan, "do(b)": 2.0, "r1": 7.0}])
@pytest.mark.parametrize("rows", [[4], slice(None)], ids=["alone", "among the rest"])
def test_a_row_is_corrected_by_the_labs_own_id(lab, tell, ids, change, rows):
    table = plate(ids=ids)
    tell(table)
    table.loc[4, list(change)] = list(change.values())
    assert tell(table.loc[rows], "corrected.xlsx") == (0, 1, 30)
    found = np.append(lab.data.values[4, :2], lab.data.x[4])
    np.testing.assert_allclose(found, table.loc[4, NUMBERS].astype(float))


def test_a_small_correction_is_not_taken_for_rounding(lab, tell):
    table = plate()
    tell(table)
    table.loc[4, "r1"] = table.loc[4, "r1"].round(1)
    assert tell(table.loc[[4]]) == (0, 1, 30)


@pytest.mark.parametrize("ids", [None, "S{:03}"])
def test_corrected_set_values_replace_the_old_ones(lab, tell, ids):
    table = plate(ids=ids)
    tell(table)
    assert tell(table.assign(**{"do(a)": table["do(a)"] * 10}), "units.xlsx") == (0, 10, 30)
    assert tell(table.rename(columns={"do(a)": "do(b)", "do(b)": "do(a)"})) == (0, 20, 30)
    np.testing.assert_array_equal(lab.data.values[:10, 1], table["do(a)"][:10])


def test_a_forgotten_set_value_can_be_filled_in_without_ids(tell):
    table = plate(ids=None)
    tell(table)
    table.loc[15, "do(a)"] = 2.0
    assert tell(table) == (0, 1, 30)


def test_blank_wells_of_two_plates_both_count(tell):
    for seed in range(2):
        table = plate(seed, ids=None)
        table.loc[3, READOUT] = 0.0
        assert tell(table) == (30, 0, 30 * (seed + 1))


def test_a_running_log_corrects_each_plates_own_rows(lab, tell):
    plates = [plate(seed, first=100 * seed) for seed in range(3)]
    tell(plates[0])
    tell(plates[1])
    plates[1].loc[3, READOUT] = 1.0
    assert tell(pd.concat(plates), "log.xlsx") == (30, 1, 90)


def test_a_row_under_a_corrected_label_counts_once(tell):
    table = plate()[10:20].assign(experiment=["p"] * 5 + ["q"] * 5)
    tell(table)
    assert tell(table.assign(experiment=["p"] * 4 + ["q"] * 6)) == (0, 0, 10)


def test_what_may_be_a_correction_or_a_new_measurement_is_refused(tell):
    tell(plate())
    with pytest.raises(InputError, match="wholly different results"):
        tell(plate().loc[[4]].assign(**dict.fromkeys(READOUT, 1.25)))
    bare = plate(ids=None)
    for edited in (bare.assign(r1=bare["r1"] * 1000), bare.loc[[4]].assign(r3=0.5)):
        with pytest.raises(InputError, match="most of their numbers in common with rows of 'data001'"):
            tell(edited)


def test_rows_told_as_unasked_are_not_counted_again_on_their_sheet(lab, fill_sheet, save_table):
    sheet = lab.ask()
    rows = [row | {f"do({sheet.targets[0]})": 0.5} for row in fill_sheet(lab.sheet(sheet.id))]
    lab.tell_files([save_table(rows, without=("sample", "experiment"))])
    with pytest.raises(InputError, match="already told as 'data001'"):
        lab.tell_files([save_table(rows)])
    lab.withdraw("data001")
    lab.tell_files([save_table(rows)])
    assert (len(lab.data), lab.pending) == (12, [])


@pytest.mark.parametrize("ids", [None, "{}", "A{}"])
@pytest.mark.parametrize(
    "readout",
    [
        lambda x, table: x,
        lambda x, table: (x > 0) * 1.0,
        lambda x, table: 1e9 + x,
        lambda x, table: x.assign(r1=table["do(a)"].fillna(x["r1"]), r2=4.0, r3=0.0),
    ],
    ids=["fine", "binary", "offset", "mostly fixed"],
)
def test_replicate_plates_with_the_same_wells_and_doses_all_count(tell, ids, readout):
    table = plate(ids=ids)
    for seed in range(3):
        table[READOUT] = readout(plate(seed)[READOUT], table)
        assert tell(table) == (30, 0, 30 * (seed + 1))


def test_a_corrected_row_keeps_its_partner(lab, tell):
    table = plate().assign(pair=np.arange(30) % 15)
    tell(table)
    table.loc[0, "r1"] = 0.5
    assert tell(table) == (0, 1, 30)
    assert np.unique(lab.data.pair, return_counts=True)[1].tolist() == [2] * 15


def test_withdrawn_rows_stay_out_in_any_format(lab, tell):
    tell(plate())
    lab.withdraw("data001")
    assert tell(plate(), "again.xlsx") == (0, 0, 20)


def test_arrays_and_pictures_are_recognised_too(lab):
    rng = np.random.default_rng(0)
    x, values = rng.normal(size=(12, 6, 6)), {"a": rng.normal(size=12)}
    lab.tell(None, x, values=values)
    assert not lab.tell(None, x.astype(np.float32), values=values)[0].changed
    assert lab.tell(None, x, values={"b": 1})[0].corrected == len(lab.data) == 12


def test_a_row_of_the_sheet_cannot_be_answered_twice_at_once(lab, measure):
    experiment = lab.ask()
    with pytest.raises(InputError, match="row 11 of exp001 more than once"):
        lab.tell(experiment.id, measure(experiment.values)[:2], rows=[11, -1])
