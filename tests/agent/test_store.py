"""Nothing is lost: crashes, full disks, two writers, damage and later releases."""

import errno
import itertools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from biols.agent import Campaign
from biols.agent.store.record import FORMAT
from biols.errors import InputError
from biols.inference import Posterior
from biols.inference.posterior.storage import dump

ROOT = Path(__file__).parents[2]
STORED = Path(__file__).with_name("stored")


def outcome(campaign):
    return (
        campaign.posterior.to_bytes(),
        [row | {"seconds": 0} for row in campaign.rounds],
        (campaign.directory / "edges.csv").read_bytes(),
        len((campaign.directory / "rounds.csv").read_text().splitlines()),
    )


def test_a_failure_at_any_write_loses_nothing(tmp_path, lab_config, measure, monkeypatch):
    def play(folder):
        campaign = Campaign.create(folder, lab_config)
        if not campaign.rounds:
            experiment = campaign.ask()
            assert campaign.sheet(experiment.id).exists()
            campaign.tell(experiment.id, measure(experiment.values))
        return campaign

    expected, rename = outcome(play(tmp_path / "unbroken")), os.replace
    failures = itertools.cycle([OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
    for failing in itertools.count():
        writes = itertools.count()

        def fail_once(*paths, failing=failing, writes=writes):
            if next(writes) == failing:
                raise next(failures)
            rename(*paths)

        monkeypatch.setattr(os, "replace", fail_once)
        monkeypatch.setattr(Path, "replace", fail_once)
        try:
            play(tmp_path / str(failing))
        except (OSError, KeyboardInterrupt):
            assert outcome(play(tmp_path / str(failing))) == expected
        else:
            break
    assert failing > 10


def test_results_are_stored_before_the_posterior_is_computed(lab, measure, monkeypatch):
    experiment = lab.ask()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("biols.inference.fit", lambda *_, **__: 1 / 0)
        lab.tell(experiment.id, measure(experiment.values))
    reopened = Campaign.open(lab.directory)
    np.testing.assert_array_equal(reopened.data.x, measure(experiment.values))
    assert not reopened.rounds
    assert reopened.posterior.clamped_rows.sum() == 12
    assert len(reopened.rounds) == 1


def test_sigkill_changes_no_result():
    command = [sys.executable, ROOT / "experiments/kills.py", "--kills", "4", "--no-tracking"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.stdout.count("2 kills changed no result") == 2, finished.stderr


def test_the_next_command_removes_a_killed_ones_drafts(lab):
    drafts = [lab.directory / folder / f".{'0' * 32}.tmp" for folder in ("", "store/asked", "sheets")]
    lab.ask()
    for draft in drafts:
        draft.touch()
    Campaign.open(lab.directory).ask()
    assert not any(draft.exists() for draft in drafts)


def test_a_writer_sees_what_another_wrote_since_its_last_turn(lab):
    lab.ask()
    Campaign.open(lab.directory).withdraw("exp001")
    assert lab.ask().id == "exp002"


def test_two_writers_take_turns(lab, measure):
    def tell(experiment):
        Campaign.open(lab.directory).tell(experiment.id, measure(experiment.values))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(tell, lab.ask_many(3)))
    assert [row["samples"] for row in lab.rounds] == [12, 24, 36]


def test_a_second_closed_loop_is_refused(tmp_path, loop_config):
    def start_another(_):
        with pytest.raises(InputError, match="already running"):
            Campaign.open(tmp_path).run()
        refused.append(True)

    refused = []
    Campaign.create(tmp_path, loop_config | {"rounds": 1}, outputs=False).run(start_another)
    assert refused


def test_a_newer_format_is_refused(lab):
    (lab.directory / "campaign.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(InputError, match=f"format {FORMAT + 1}.*Upgrade"):
        Campaign.open(lab.directory)


def test_damage_is_named(lab, measure):
    lab.tell(lab.ask().id, measure(lab.ask().values))
    [file] = lab.directory.glob("store/data/*")
    file.write_bytes(file.read_bytes()[:-1] + b"!")
    with pytest.raises(InputError, match=f"{file.name} was changed"):
        len(Campaign.open(lab.directory).data)
    (lab.directory / "campaign.json").write_text("{")
    with pytest.raises(InputError, match=r"campaign\.json is damaged"):
        Campaign.open(lab.directory)


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_campaign_stored_in_any_format_goes_on(tmp_path, measure, number):
    campaign = Campaign.open(shutil.copytree(STORED / f"format{number}", tmp_path / "campaign"))
    assert [experiment.state for experiment in campaign.experiments] == ["told"] * 3 + ["withdrawn", "pending"]
    stored = np.loadtxt(campaign.directory / "edges.csv", delimiter=",", skiprows=1, usecols=2)
    np.testing.assert_allclose(campaign.posterior.edge_probabilities()[~np.eye(3, dtype=bool)], stored)
    experiment = campaign.ask()
    campaign.tell(experiment.id, measure(experiment.values, seed=5))
    assert campaign.rounds[-1]["samples"] == 120
    assert np.argwhere(campaign.posterior.edge_probabilities() > 0.5).tolist() == [[0, 1], [1, 2]]
    assert campaign.ask().id == "exp006"
    assert json.loads((campaign.directory / "campaign.json").read_text())["format"] == FORMAT


@pytest.mark.parametrize("file", sorted(STORED.glob("*.npz")), ids=lambda file: file.stem)
def test_a_stored_posterior_reads_as_it_did(file):
    stored = np.load(file)
    posterior = Posterior.from_bytes(stored["posterior"].tobytes())
    assert posterior.latents(stored["x"]) == pytest.approx(stored["z"], abs=0.01)
    assert posterior.decode(stored["z"]) == pytest.approx(stored["decoded"], rel=0.001, abs=0.01)
    assert posterior.hidden_causes() == pytest.approx(stored.get("hidden", 0.0))


def test_a_posterior_stored_without_column_names_gets_those_of_its_data(lab, fill_sheet, save_table, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Posterior, "to_bytes", lambda posterior: dump(vars(posterior) | {"columns": None}))
        lab.tell_files([save_table(fill_sheet(lab.sheet(lab.ask().id)))])
    assert Campaign.open(lab.directory).posterior.columns == ("r1", "r2", "r3", "r4", "r5")


@pytest.mark.parametrize("suffix", ["safetensors", "json"])
@pytest.mark.parametrize("spoil", [Path.unlink, lambda file: file.write_text("{")], ids=["missing", "changed"])
def test_derived_files_are_rebuilt_and_status_says_how(lab, measure, biols, contents, suffix, spoil):
    first, second = lab.ask_many(2)
    lab.tell(first.id, measure(first.values))
    expected, status = outcome(lab), biols("status", lab.directory).out

    def spoilt():
        spoil(*lab.directory.glob(f"store/posterior/*.{suffix}"))
        return Campaign.open(lab.directory)

    for use in (lambda campaign: campaign.posterior, Campaign.ask, lambda campaign: campaign.restore(first.id)):
        campaign = spoilt()
        before = contents(lab.directory)
        assert "rebuilds it" in biols("status", lab.directory).err
        assert contents(lab.directory) == before
        use(campaign)
        after = biols("status", lab.directory)
        assert after.out == status
        assert " again from the " in after.err and "rebuilds it" not in after.err
        assert outcome(lab) == expected
    spoilt().tell(second.id, measure(second.values))
    assert lab.posterior.clamped_rows.sum() == 24


def test_a_posterior_is_not_rebuilt_from_damaged_data(lab, measure, caplog):
    lab.tell(lab.ask().id, measure(lab.ask().values))
    for file in (*lab.directory.glob("store/posterior/*"), *lab.directory.glob("store/data/*")):
        file.unlink()
    with pytest.raises(InputError, match=r"\.npz is missing\. Restore it from a copy"):
        Campaign.open(lab.directory).ask()
    assert "fitted again from the stored data" in caplog.text
