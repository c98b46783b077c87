"""The bench worlds are as their page says, and the tallies count right."""

from types import SimpleNamespace

import flaws
import numpy as np
import pytest
import slips
from bench_worlds import CASES, READOUTS, bench_world, plate_values, run_plates
from tallies import EdgeTally, FindingTally

from biols.environments.truth import bent_edges, reading_noise, true_findings, true_weights
from biols.findings import Finding


@pytest.mark.parametrize("kind", READOUTS)
@pytest.mark.parametrize(("case", "noise"), [("none", 0.05), ("loop+sensor_noise", 0.5)])
def test_the_sensors_noise_is_in_units_of_the_variables(kind, case, noise):
    world = bench_world(0, kind, case)
    assert np.mean(reading_noise(world) * world.truth.noise) == pytest.approx(noise, rel=0.2)
    assert any(found == "noisy reading" for found, _ in true_findings(world)) == (noise > 0.05)


def test_plates_set_two_variables_each_and_all_in_turn():
    values = plate_values(8, seed=0)
    targets = ~np.isnan(values).any(axis=1)
    assert values.shape == (12, 96, 8) and 3.9 < np.nanmax(np.abs(values)) <= 4
    assert targets.sum(axis=1).tolist() == [0] + [2] * 11
    assert targets[1:5].any(axis=0).all() and targets[5:9].any(axis=0).all()


@pytest.mark.parametrize("case", [case for case in CASES if case != "none"])
def test_each_flaw_changes_the_rows_and_is_described(case):
    values = plate_values(8, seed=0)[1:5].reshape(-1, 8)
    clean, flawed = (bench_world(0, "linear", name).query(values, 0) for name in ("none", case))
    assert not np.allclose(clean, flawed)
    assert f"| `{case}` |" in flaws.__doc__


def test_the_failed_wells_are_found_among_all_plates():
    (clean, none), (data, failed) = (run_plates(bench_world(0, "linear", case), 0) for case in ("none", "failed_wells"))
    assert not none and failed == np.flatnonzero((data.x != clean.x).any(axis=1)).tolist() and len(failed) > 10


def test_edges_are_tallied_with_the_loop_and_intervals_without_the_bends():
    world = bench_world(0, "identity", "loop+bends")
    weights, edges = true_weights(world), EdgeTally()
    stated, middle = np.where(weights != 0, 0.95, 0.1), np.where(bent_edges(world), 99, weights)
    stated[tuple(np.argwhere(weights + np.eye(8) == 0)[0])] = 0.95
    middle[world.mechanism.loop[::-1]] = 99
    intervals = middle, middle - 1, middle + 1
    edges.add(SimpleNamespace(edge_probabilities=lambda: stated, weight_intervals=lambda: intervals), world)
    real = world.truth.adjacency.sum() + 1
    assert sorted(edges.sure) == [False] + [True] * real
    assert sorted(edges.covered) == [False] + [True] * (real - 1 - len(world.mechanism.bends))
    assert [list(row.values())[1:] for row in edges.bins().rows] == [
        ["0.1000", "0.0000", str(56 - real - 1)],
        ["0.9500", f"{real / (real + 1):.4f}", str(real + 1)],
    ]


def test_only_sure_findings_are_tallied_and_rows_by_their_index():
    stated = [
        ("drift", "experiments", 0.95),
        ("leaky clamp", "z0", 0.95),
        ("leaky clamp", "z1", 0.5),
        ("hidden cause", "z0, z1", 0.99),
        ("row left out", "plate0, row 3", 0.6),
        ("row left out", "plate0, row 5", 1),
        ("row left out", "plate0, row 8", 1),
    ]
    posterior = SimpleNamespace(findings=[Finding(*finding, "") for finding in stated], left_out=(3, 5, 8))
    findings = FindingTally()
    findings.add(posterior, bench_world(0, "linear", "drift+leaky_clamps"), failed_rows=[3, 8])
    assert [list(row.values()) for row in findings.table().rows[-2:]] == [
        ["**All but rows**", "3", "66.7%", "9", "22.2%"],
        ["**All**", "5", "60.0%", "11", "27.3%"],
    ]


@pytest.mark.parametrize(
    ("slip", "cells", "values", "columns"),
    [
        ("well", 40, 0, 40),
        ("cell", 1, 0, 40),
        ("missing", 1, 0, 40),
        ("typo", 0, 1, 40),
        ("barcode", 0, 0, 41),
        ("bath", 0, 0, 41),
        ("zeros", 0, 96 * 6, 40),
    ],
)
def test_a_slip_changes_only_what_it_says(slip, cells, values, columns):
    world, plate = bench_world(0, "linear"), slips.SLIPPED_PLATE
    clean, slipped = (slips.run_plate(world, name, 0, plate, plate_values(8, 0)[plate]) for name in (slips.CLEAN, slip))
    assert (slipped.x[:, :40] != clean.x).sum() == cells
    assert (~np.isclose(slipped.values, clean.values, equal_nan=True)).sum() == values
    assert slipped.x.shape[1] == columns and not np.ptp(slipped.x[:, 40:], axis=0).any()


def test_a_clean_bench_world_is_recovered(tmp_path):
    hidden, observed, *_ = flaws.cells(tmp_path, seeds=range(1), flaws=["none"])
    assert all(float(table.rows[0]["Mean E-SHD"]) < 0.5 for table in (hidden, observed))
