import numpy as np
import pytest
from scipy import stats

from biols.agent.compare.arms import Arm
from biols.agent.compare.plot import plot_curves
from biols.agent.compare.summary import Comparison
from biols.errors import InputError


def comparison(**arms):
    def rounds(errors):
        return [{"samples": 10 * number, "eshd": error} for number, error in enumerate(errors, start=1)]

    return Comparison({arm: dict(enumerate(map(rounds, seeds))) for arm, seeds in arms.items()}, "eshd")


def test_saving_is_the_baselines_rows_over_those_that_reach_its_final_mean():
    result = comparison(new=[[9, 3, 0], [9, 1, 0]], old=[[9, 8, 7, 6, 1, 1], [9, 8, 7, 6, 3, 3]])
    saving = result.saving("new", "old")
    assert (saving.goal, saving.arm_rows, saving.factor, saving.rows_saved) == (2, 20, 3, 40)
    assert (saving.factor_low, saving.factor_high, saving.baseline_rows_to_goal) == (2, 3, 50)
    assert result.saving("old", "new").factor is None
    assert "new gets there in 20 rows: it saves 3.00x" in str(result)
    assert "old does not get there" in str(result)


def test_a_campaign_that_stopped_early_keeps_its_error_and_spends_nothing_more():
    curve = comparison(arm=[[4], [6, 4, 2]]).curve("arm")
    assert (curve.rows[0].tolist(), curve.error[0].tolist()) == ([10, 15, 20], [5, 4, 3])


def test_pairing_removes_the_differences_between_worlds():
    old = np.geomspace(1, 1000, 8)[:, None] / np.arange(1, 21)
    saving = comparison(new=old / 2, old=old).saving("new", "old")
    assert (saving.factor_low, saving.factor, saving.factor_high) == (2, 2, 2)


def test_the_interval_agrees_with_scipys_paired_bootstrap():
    rng = np.random.default_rng(0)
    difficulty, steps = rng.lognormal(0, 0.5, 20), np.arange(1, 401)
    new = difficulty * rng.lognormal(-1, 0.4, 20)

    def factor(new, old):
        return 400 / steps[(new.mean() / steps <= old.mean() / 400).argmax()]

    expected = stats.bootstrap((new, difficulty), factor, paired=True, method="percentile", n_resamples=3000, rng=rng)
    saving = comparison(new=new[:, None] / steps, old=difficulty[:, None] / steps).saving("new", "old")
    assert (saving.factor_low, saving.factor_high) == pytest.approx(tuple(expected.confidence_interval), rel=0.03)


def test_one_seed_gives_no_interval():
    saving = comparison(new=[[1]], old=[[3, 2]]).saving("new", "old")
    assert (saving.factor, saving.factor_low, saving.rows_saved_high) == (2, None, None)


def test_a_label_is_drawn_as_text():
    assert plot_curves(comparison(**{r"$\nonsense{$": [[1, 0]]})).startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("text", "label", "changes"),
    [
        ("random", "random", {}),
        ("random,strength=ends", "random,strength=ends", {"acquisition.options.strength": "ends"}),
        (
            'my arm = random, rounds=9, design.range=[-1, 1], goal={a=1, "b,]"=2}',
            "my arm",
            {"rounds": 9, "design.range": [-1, 1], "acquisition.options.goal": {"a": 1, "b,]": 2}},
        ),
    ],
)
def test_an_arm_gives_options_and_campaign_keys(text, label, changes):
    assert Arm.parse(text) == Arm(label, {"acquisition.kind": "random"} | changes)


@pytest.mark.parametrize(
    ("text", "message"),
    [("a=", "An arm is"), ("random,cover", "An arm is"), ("random,environment.nodes=3", "all arms share")],
)
def test_a_malformed_arm_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Arm.parse(text)
