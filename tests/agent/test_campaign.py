import csv
import shutil

import numpy as np
import pytest
import torch

from biols import metrics
from biols.acquisition import Acquisition
from biols.agent import Campaign, CampaignFinished
from biols.design import Limits
from biols.environments import Environment
from biols.errors import InputError

PLUGIN = """
from biols.acquisition import Acquisition

class Mine(Acquisition):
    def score(self, posterior, designs):
        {body}
        return (designs.targets * designs.deviation / (1 + posterior.clamped_rows)).sum(1)
"""


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_a_closed_loop_finds_the_graph_and_writes_its_results(tmp_path):
    config = {"rounds": 8, "environment": {"nodes": 4, "host": "local"}, "tracking": {"enabled": False}}
    campaign, seen = Campaign.create(tmp_path, config), []
    campaign.run(seen.append)

    truth, probabilities = campaign.environment.truth, campaign.posterior.edge_probabilities()
    assert metrics.shd(probabilities > 0.5, truth.adjacency) == 0
    edges, rounds = table(tmp_path / "edges.csv"), table(tmp_path / "rounds.csv")
    assert len(edges) == 12
    for edge in edges:
        assert float(edge["probability"]) == probabilities[int(edge["source"][1]), int(edge["target"][1])]
    assert [(int(row["round"]), int(row["samples"])) for row in rounds] == [(n, 14 * n) for n in range(1, 9)]
    assert float(rounds[-1]["eshd"]) == metrics.expected_shd(probabilities, truth.adjacency)
    assert float(rounds[-1]["mcc"]) > 0.95
    assert seen == campaign.rounds
    assert [row["identified"] for row in table(tmp_path / "variables.csv")] == ["true"] * 4
    assert (tmp_path / "report.html").exists()


def test_an_extended_campaign_equals_one_that_was_longer_from_the_start(tmp_path, loop_config):
    whole = Campaign.create(tmp_path / "whole", loop_config, outputs=False)
    whole.run()
    for rounds in (1, 3):
        extended = Campaign.create(tmp_path / "extended", loop_config | {"rounds": rounds}, outputs=False)
        extended.run()
    assert extended.posterior.to_bytes() == whole.posterior.to_bytes()
    assert {path.name for path in extended.directory.iterdir()} == {"campaign.json", "store"}


def test_ask_returns_the_pending_experiment_until_it_is_told(lab, measure):
    preview = lab.preview()
    first = lab.ask()
    np.testing.assert_array_equal(preview.values, first.values)
    np.testing.assert_array_equal(Campaign.open(lab.directory).ask().values, first.values)
    assert [experiment.id for experiment in lab.ask_many(3)] == ["exp001", "exp002", "exp003"]
    assert {experiment.targets for experiment in lab.pending} == {("a",), ("b",), ("c",)}
    lab.tell("EXP001", torch.tensor(measure(first.values), requires_grad=True))
    assert lab.ask().id == "exp002"


def test_ask_never_overwrites_a_sheet_that_is_being_filled_in(lab):
    sheet = lab.sheet(lab.ask().id)
    sheet.write_text("half a day's work")
    lab.ask()
    assert sheet.read_text() == "half a day's work"


def test_the_budget_counts_pending_experiments_and_rows_that_may_yet_come(lab, measure):
    lab.configure({"stop.cost": 80, "design.variable": {name: {"cost": 2} for name in "abc"}})
    first, _ = lab.ask_many(5)
    lab.tell(first.id, measure(first.values)[:2], rows=[0, 1])
    assert lab.rounds[-1]["cost"] == 6
    assert len(lab.ask_many(5)) == 1
    lab.withdraw("exp002")
    assert lab.ask().id == "exp003"


@pytest.mark.parametrize("rule", [{"rounds": 1}, {"stop.cost": 20}, {"stop.expected_errors": 99}])
def test_a_stop_rule_is_named_and_tell_still_works(lab, measure, rule):
    lab.configure(rule)
    experiment = lab.ask()
    lab.tell(experiment.id, measure(experiment.values))
    with pytest.raises(CampaignFinished, match=next(iter(rule))):
        lab.ask()
    lab.tell(None, measure(experiment.values, seed=1), values=experiment.values * 10)
    assert len(lab.data) == 24


@pytest.mark.parametrize(("stop", "limit"), [({}, 30), ({"expected_errors": 0}, 300), ({"cost": 99}, None)])
def test_a_simulator_never_runs_for_ever(tmp_path, loop_config, stop, limit):
    assert Campaign.create(tmp_path, loop_config | {"rounds": None, "stop": stop}).round_limit == limit


def test_a_prior_shows_with_no_data_and_can_change_between_rounds(lab, measure):
    lab.configure({"posterior": {}, "prior.edges": [{"source": "A", "target": "b", "probability": 0.9}]})
    assert lab.posterior.edge_probabilities()[0, 1] == pytest.approx(0.9, abs=0.07)
    lab.tell(lab.ask().id, measure(lab.ask().values))
    assert lab.configure({"prior.edges": [{"source": "a", "target": "b", "probability": 0}]}) == ["prior.edges"]
    assert float(table(lab.directory / "edges.csv")[0]["probability"]) == 0
    assert len(lab.rounds) == 1


def test_new_limits_cancel_a_pending_experiment_outside_them(lab):
    lab.ask()
    lab.configure({"design.range": [0, 0.5]})
    assert lab.ask().id == "exp002"
    assert 0 <= np.nanmin(lab.ask().values) <= np.nanmax(lab.ask().values) <= 0.5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"design.variables": ["a", "b"]}, "design.variables"),
        ({"environment.nodes": 3}, "environment"),
        ({"acquisition.kind": "randon"}, "Did you mean 'random'"),
        ({"prior.fixed_order": ["a", "bb"]}, "Did you mean 'b'"),
        ({"prior.from": "nowhere"}, "prior.from"),
    ],
)
def test_a_refused_change_leaves_the_folder_alone(lab, contents, changes, message):
    before = contents(lab.directory)
    with pytest.raises(InputError, match=message):
        lab.configure(changes)
    assert contents(lab.directory) == before
    assert lab.config.acquisition.kind == "cover"


def test_a_different_file_is_refused_unless_the_change_is_asked_for(lab, lab_config):
    other = lab_config | {"acquisition": {"kind": "random"}}
    with pytest.raises(InputError, match=r'acquisition.kind was "cover" and is now "random"'):
        Campaign.create(lab.directory, other)
    Campaign.create(lab.directory, lab_config, changes={"acquisition.kind": "random"})
    assert lab.config.acquisition.kind == "random"


@pytest.mark.parametrize(
    "changes",
    [
        {"design.variables": ["a", "A"]},
        {"design.variables": None},
        {"design.range": None},
        {"acquisition.kind": "absent.py:Mine"},
        {"prior.from": "nowhere"},
        {"prior.edges": [{"source": s, "target": t, "probability": 1} for s, t in ("ab", "ba")]},
        pytest.param({"device": "cuda"}, marks=pytest.mark.skipif(torch.cuda.is_available(), reason="cuda is present")),
    ],
)
def test_a_bad_config_writes_nothing(tmp_path, lab_config, changes):
    with pytest.raises(InputError):
        Campaign.create(tmp_path / "new" / "campaign", lab_config, changes=changes)
    assert not list(tmp_path.iterdir())


def test_a_users_own_files_are_never_overwritten(tmp_path, lab_config):
    (tmp_path / "edges.csv").write_text("source,target,weight\n")
    with pytest.raises(InputError, match=r"edges\.csv"):
        Campaign.create(tmp_path, lab_config)


def test_a_plugin_that_raises_loses_no_round_and_its_fix_takes_effect(tmp_path, loop_config):
    plugin = tmp_path / "mine.py"
    plugin.write_text(PLUGIN.format(body="assert not posterior.clamped_rows.any(), 'second round'"))
    config = loop_config | {"rounds": 2, "acquisition": {"kind": f"{plugin}:Mine"}}
    with pytest.raises(AssertionError, match="second round"):
        Campaign.create(tmp_path / "c", config, outputs=False).run()
    assert len(Campaign.open(tmp_path / "c").rounds) == 1
    plugin.write_text(PLUGIN.format(body="pass"))
    Campaign.create(tmp_path / "c", config, outputs=False).run()
    assert len(Campaign.open(tmp_path / "c").rounds) == 2


def test_a_moved_folder_resumes_without_the_files_that_its_config_named(tmp_path, loop_config):
    inputs = tmp_path / "inputs"
    inputs.mkdir()
    (inputs / "mine.py").write_text(PLUGIN.format(body="pass"))
    (inputs / "network.csv").write_text("source,target,weight\na,b,1.5\nb,c,-1\n")
    config = loop_config | {"rounds": 1, "environment": {"network": inputs / "network.csv", "host": "local"}}
    Campaign.create(inputs / "earlier", config, outputs=False).run()
    config |= {"acquisition": {"kind": f"{inputs / 'mine.py'}:Mine"}, "prior": {"from": inputs / "earlier"}}
    Campaign.create(tmp_path / "here", config, outputs=False).run()
    shutil.copytree(tmp_path / "here", tmp_path / "moved")
    stayed = Campaign.create(tmp_path / "here", config | {"rounds": 2}, outputs=False)
    stayed.run()

    (inputs / "network.csv").write_text("source,target,weight\na,b,0.5\nb,c,-1\n")
    with pytest.raises(InputError, match=r"environment\.network names a file that has changed"):
        Campaign.create(tmp_path / "here", config)
    shutil.rmtree(inputs)
    moved = Campaign.create(tmp_path / "moved", config | {"rounds": 2}, outputs=False)
    moved.run()
    assert moved.posterior.to_bytes() == stayed.posterior.to_bytes()


def test_an_object_plugin_must_be_given_again_and_is_never_silently_replaced(tmp_path, lab_config):
    class OnlyC(Acquisition):
        def score(self, posterior, designs):
            return 2.0 * designs.targets[:, 2] - designs.targets.sum(1)

    Campaign.create(tmp_path, lab_config, acquisition=OnlyC())
    with pytest.raises(InputError, match="acquisition=OnlyC"):
        Campaign.open(tmp_path).ask()
    assert Campaign.open(tmp_path, acquisition=OnlyC()).ask().targets == ("c",)


def test_design_variables_name_a_simulators_variables(tmp_path, loop_config):
    changes = {"design.variables": ["x", "y", "w"], "environment": {"kind": "identity", "readout_size": None}}
    campaign = Campaign.create(tmp_path, loop_config | {"rounds": 1}, changes=changes, outputs=False)
    campaign.run()
    assert campaign.data.names == campaign.data.columns == ("x", "y", "w")


def test_an_experiment_past_the_size_limit_is_refused_before_it_is_simulated(tmp_path, loop_config):
    changes = {"environment.readout_size": 20_000, "design.samples": 100_000}
    with pytest.raises(InputError, match=r"past the limit of 1,000,000,000\. Set design.samples to 50,000 or less"):
        Campaign.create(tmp_path / "c", loop_config, changes=changes)
    assert not list(tmp_path.iterdir())


def test_a_plugins_readout_is_sized_by_one_row(tmp_path, lab_config):
    class Wide(Environment):
        names, limits = ("a", "b", "c"), (Limits(-5, 5),) * 3

        def query(self, values, seed):
            asked.append(len(values))
            return np.zeros((len(values), 100_000))

    asked = []
    campaign = Campaign.create(tmp_path, lab_config, changes={"design.samples": 20_000}, environment=Wide())
    with pytest.raises(InputError, match=r"Set design\.samples to 10,000 or less"):
        campaign.run()
    assert (asked, campaign.pending) == ([1], [])


def test_a_lab_is_not_asked_for_more_rows_than_can_be_told(lab, measure, monkeypatch):
    lab.tell(lab.ask().id, measure(lab.ask().values))
    for module in ("biols.dataset", "biols.agent.loop.space"):
        monkeypatch.setattr(f"{module}.MAX_NUMBERS", 5 * 30)
    with pytest.raises(InputError, match="to 30 or less"):
        lab.configure({"design.samples": 31})
    lab.ask()
    with pytest.raises(InputError, match=r"24 rows told or pending.*to 6 or less"):
        lab.ask_many(2)
