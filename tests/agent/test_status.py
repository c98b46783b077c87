import numpy as np
import pytest

from biols.agent import Campaign
from biols.agent.results.status import status, summary
from biols.agent.results.wording import first_sentence
from biols.agent.store.record import ExperimentRecord, Overview
from biols.findings import Check, Finding, Kind, Verdict

PASSED = Check("chains agree", True, "They do.")


@pytest.fixture
def told(lab, monkeypatch):
    """The status and the summary of a campaign with the given findings. `reasons` are None where identified."""
    experiment = ExperimentRecord(id="exp001", state="told", targets=("a",), rows=12, cost=12)
    record = lab.snapshot()[0].but(experiments=(experiment,), rounds=({"round": 1},))

    def texts(reasons=(None, None, None), edges=(), checks=(PASSED,), expected_errors=0.5, findings=(), **options):
        verdicts = [
            Verdict(name, not why, not why, why or "", 0, None) for name, why in zip("abcdef", reasons, strict=False)
        ]
        overview = Overview(edges=edges, verdicts=verdicts, checks=checks, findings=findings)
        monkeypatch.setattr(lab, "snapshot", lambda: (record.but(expected_errors=expected_errors), overview))
        return status(lab, **options), summary(lab)

    return texts


def test_with_nothing_identified_nothing_is_said_to_pass_or_to_be_ruled_out(tmp_path, lab_config):
    lab_config["design"]["variables"] = [f"v{index}" for index in range(25)]
    campaign = Campaign.create(tmp_path, lab_config, outputs=False)
    assert "No results are in use" in status(campaign) and "checks" not in status(campaign)
    campaign.tell(None, np.random.default_rng(0).normal(size=(40, 30)), values=np.full((40, 25), np.nan))
    assert "0 edges settled, 300 pairs unknown" in summary(campaign)
    for text in (status(campaign), summary(campaign)):
        assert "No variable is identified, so the data says nothing yet about any edge." in text
        assert "could not be checked, because no variable is identified" in text and ": never set" in text
        assert "Failed checks" not in text and "0 doubtful" not in text
    assert "Doubtful edges: unknown" in status(campaign)


def test_a_missing_variable_is_told_once_and_its_edges_are_unknown(told):
    edges = [("a", "b", 0.5), ("a", "c", 0.3), ("c", "b", 1.0)]
    checks = [Check("all identified", False, "Not identified yet: c."), PASSED]
    long, short = told((None, None, "never set"), edges, checks)
    for text in (long, short):
        assert "1 of 3 variables is not identified, so the data says nothing yet about the 2 pairs" in text
        assert text.count("  c: never set") == 1 and "all identified" not in text and "Not identified yet" not in text
    assert "1 edge settled, 1 doubtful, 2 pairs unknown" in short and "failed" not in short
    assert "a -> b" in long and "a -> c" not in long and "Failed checks: none of the 1 that could be run." in long


@pytest.mark.parametrize("reason", [None, "never set"])
def test_a_failed_check_is_shown_by_what_is_wrong(told, reason):
    long, short = told([reason] * 3, checks=[PASSED, Check("no drift", False, "b drifts by 0.5 a row. Rerun it.")])
    assert long.endswith("Failed checks (1):\n  b drifts by 0.5 a row. Rerun it.")
    assert short.endswith("1 check failed (`biols status` says more):\n  b drifts by 0.5 a row.")
    assert "no drift" not in long + short


def test_a_check_that_a_finding_explains_is_no_failure(told):
    long, short = told(checks=[PASSED, Check("no drift", False, "Readings drift.", is_finding=True)])
    assert long.endswith("none of the 2 that could be run. The findings account for what 1 of them saw.")
    assert "check" not in short


def test_many_findings_of_one_kind_hide_no_other(told):
    findings = [
        *(Finding(Kind.ROW_LEFT_OUT, f"plate.csv, row {row}", 1.0, "It failed.") for row in range(200)),
        *(Finding(Kind.LEAKY_CLAMP, f"v{index}", 0.5 + (index + 1) / 100, "It leaks.") for index in range(50)),
        Finding(Kind.DRIFT, "experiments", 0.8, "Readings drift."),
        Finding(Kind.FEEDBACK_LOOP, "a, b", 0.7, "They regulate each other."),
        Finding(Kind.BENT_EDGE, "a -> c", 0.4, "It is curved."),
    ]
    long, short = told(findings=findings)
    assert [line.split(";")[0] for line in short.splitlines()[2:]] == [
        "  Feedback loop: a, b (0.70). They regulate each other.",
        "  50 leaky clamps (0.51 to 1.00): v49",
        "  Drift (0.80). Readings drift.",
        "  200 rows left out (1.00): plate.csv, row 0",
    ]
    assert long.count("It leaks.") == long.count("It failed.") == 4 and "... and 196 more rows left out" in long
    assert "Feedback loop" in long and "Drift" in long and max(map(len, long.splitlines())) < 160
    assert told(findings=findings, shown=None)[0].count("It failed.") == 200


def test_no_check_is_said_to_pass_where_none_was_run(told):
    for text in told(checks=[Check("all identified", True, "Every variable is identified.")]):
        assert "could not be checked, because there is too little data" in text and "Failed checks" not in text


@pytest.mark.parametrize(("expected_errors", "warned"), [(0.6, False), (70, True)])
def test_doubt_that_is_spread_over_unlisted_edges_is_named(told, expected_errors, warned):
    for text in told(edges=[("a", "b", 0.5)], expected_errors=expected_errors):
        assert ("not ruled out yet" in text) == warned


def test_the_summary_groups_variables_by_why_they_are_not_identified(told):
    lines = told(["one", "two", "two", "three", "four", "five"])[1].splitlines()
    assert lines[2:6] == ["  b, c: two", "  a: one", "  d: three", "  ... and 2 more (`biols status` lists them)"]


@pytest.mark.parametrize("first", ["St. John's wort drifts.", "It is 2.5 in plate.csv, e.g. in row 3.", "a, b drift."])
def test_the_first_sentence_is_not_cut_at_a_name_or_a_number(first):
    names = ["St. John's wort", "a"]
    assert first_sentence(f"{first} More follows. And more.", names) == first == first_sentence(first, names)
