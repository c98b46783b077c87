"""A report never shows an experiment that is no longer the next."""

import re
import sys

import pytest

from biols.agent import Campaign
from biols.errors import InputError


@pytest.fixture
def renewals(monkeypatch):
    """The rounds at which reports were written. Each is a stub, since drawing one takes seconds."""
    rounds = []

    def write(campaign):
        rounds.append(len(campaign.rounds))
        (campaign.directory / "report.html").write_text(f"report {len(rounds)}")

    monkeypatch.setattr("biols.agent.report.write_report", write)
    return rounds


def page(campaign):
    return (campaign.directory / "report.html").read_text(encoding="utf-8")


def test_the_page_lists_what_is_pending(lab):
    def upcoming():
        return set(re.findall(r"exp\d+", re.search(r'<section id="next".*?</section>', page(lab), re.DOTALL)[0]))

    lab.report()
    lab.ask_many(2)
    assert upcoming() == {"exp001", "exp002"}
    lab.withdraw("exp001")
    assert upcoming() == {"exp002"}


def test_a_report_is_renewed_once_for_each_change_and_never_otherwise(lab, measure, renewals):
    first = lab.ask()
    assert not renewals
    lab.report()
    for count, step in enumerate(
        [
            lambda: lab.ask_many(3),
            lambda: lab.tell(first.id, measure(first.values)),
            lambda: lab.withdraw("exp002"),
            lambda: lab.withdraw(first.id),
            lambda: lab.restore(first.id),
            lambda: lab.configure({"design.range": [0, 0.5]}),
            lambda: lab.ask(),
        ],
        start=2,
    ):
        step()
        step()
        assert page(lab) == f"report {count}"


def test_the_closed_loop_renews_it_only_at_its_end(tmp_path, loop_config, renewals):
    campaign, pages = Campaign.create(tmp_path, loop_config), []
    campaign.report()
    campaign.run(lambda _: pages.append(page(campaign)))
    assert renewals == [0, 3]
    assert ["has changed" in text for text in pages] == [True] * 3


def test_an_interrupted_change_leaves_a_note_and_the_next_call_renews_it(lab, renewals, monkeypatch):
    lab.ask_many(2)
    lab.report()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("biols.agent.report.write_report", lambda _: sys.exit())
        lab.withdraw("exp001")
    assert "has changed" in page(lab)
    assert Campaign.open(lab.directory).ask().id == "exp002"
    assert page(lab) == "report 2"


def test_a_report_that_fails_does_not_undo_the_change(lab, renewals, monkeypatch, caplog):
    lab.report()
    monkeypatch.setattr("biols.agent.report.write_report", lambda _: 1 / 0)
    assert lab.ask().id == lab.pending[0].id
    assert "has changed" in page(lab) and "ZeroDivisionError" in caplog.text


def test_a_refused_change_keeps_the_report(lab, measure, renewals, contents):
    lab.configure({"posterior.readout": "identity"})
    experiment = lab.ask()
    lab.report()
    before = contents(lab.directory)
    with pytest.raises(InputError, match="identity"):
        lab.tell(experiment.id, measure(experiment.values))
    assert contents(lab.directory) == before
