"""The worlds that acquisitions are measured on, and their campaigns, run no further than a figure needs."""

import dataclasses
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from biols.agent import Campaign
from biols.agent.loop.seeds import Stream, derive_seed
from biols.dataset import Dataset
from biols.design import Experiment

DEFAULT = "information_gain"


@dataclasses.dataclass(frozen=True)
class Cell:
    kind: str
    nodes: int
    degree: int | None
    """None for ECOLI70."""
    targets: int

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.nodes}-{f'er{self.degree}' if self.degree else 'ecoli70'}-k{self.targets}"

    @property
    def rounds(self) -> int:
        """A baseline's."""
        return round(10 * self.nodes / self.targets)

    def configs(self, seeds: range, data: Path = Path()) -> list[dict]:
        """A campaign file for each seed."""
        graph = {"degree": self.degree, "nodes": self.nodes}
        graph = graph if self.degree else {"network": str(data / "networks/ecoli70.json")}
        shared = {
            "rounds": self.rounds,
            "device": "cpu",
            "environment": {"kind": self.kind, "host": "local", **graph},
            "design": {"max_targets": self.targets, "samples": self.nodes + 10},
            "posterior": {"readout": self.kind},
        }
        return [shared | {"seed": seed} for seed in seeds]


def side_by_side(configs: Sequence[dict]) -> Iterator[list[Campaign]]:
    """The campaigns after each round, as `biols compare` runs them, for as long as the caller goes on.

    Experiments 2 to nodes / max_targets are asked for together, which spares the slowest fits.
    """
    with tempfile.TemporaryDirectory() as folder:
        campaigns = [Campaign.create(Path(folder, str(c["seed"])), c, outputs=False) for c in configs]
        space = campaigns[0].space
        done, opening = 0, math.ceil(len(space.names) / space.max_targets)
        while done < configs[0]["rounds"]:
            count = max(opening - 1, 1) if done == 1 else 1
            for campaign in campaigns:
                _run_round(campaign, count, done, Path(folder))
            done += count
            yield campaigns


def _run_round(campaign: Campaign, count: int, done: int, scratch: Path) -> None:
    numbered = enumerate(campaign.ask_many(count), done + 1)
    rows = Dataset.concatenate([_run(campaign, experiment, number) for number, experiment in numbered])
    np.savez(scratch / "rows.npz", x=rows.x, values=rows.values, experiment=rows.experiment)
    campaign.tell_files([scratch / "rows.npz"])


def _run(campaign: Campaign, experiment: Experiment, number: int) -> Dataset:
    x = campaign.environment.query(experiment.values, derive_seed(campaign.config.seed, Stream.QUERY, number))
    return Dataset.of(x, experiment.values, names=experiment.names, experiment=np.full(len(x), experiment.id))
