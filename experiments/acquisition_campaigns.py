"""The worlds that acquisitions are measured on, and their campaigns, run no further than a figure needs."""

import argparse
import dataclasses
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from measuring import FIRST_SEED

from biols.acquisition import choose, make_acquisition
from biols.agent import Campaign
from biols.agent.loop.seeds import Stream, derive_seed
from biols.dataset import Dataset
from biols.design import Experiment
from biols.inference import fit
from biols.metrics import expected_shd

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

    def configs(self, options: argparse.Namespace) -> list[dict]:
        """A campaign file for each seed."""
        graph = {"degree": self.degree, "nodes": self.nodes}
        graph = graph if self.degree else {"network": str(options.data / "networks/ecoli70.json")}
        shared = {
            "rounds": self.rounds,
            "device": "cpu",
            "environment": {"kind": self.kind, "host": "local", **graph},
            "design": {"max_targets": self.targets, "samples": self.nodes + 10},
            "posterior": {"readout": {"chemistry": "conv"}.get(self.kind, self.kind)},
        }
        return [shared | {"seed": seed} for seed in range(options.first_seed, options.first_seed + options.seeds)]


def parser(description: str | None) -> argparse.ArgumentParser:
    torch.set_num_threads(1)
    shared = argparse.ArgumentParser(description=description)
    shared.add_argument("--seeds", type=int, default=10)
    shared.add_argument("--first-seed", type=int, default=FIRST_SEED)
    shared.add_argument(
        "--batch-opening",
        action="store_true",
        help="ask for experiments 2 to nodes / max_targets as one batch, which spares the slowest fits",
    )
    return shared


def side_by_side(configs: Sequence[dict], *, batch_opening: bool) -> Iterator[list[Campaign]]:
    """The campaigns after each round, as `biols compare` runs them, for as long as the caller goes on."""
    with tempfile.TemporaryDirectory() as folder:
        campaigns = [Campaign.create(Path(folder, str(c["seed"])), c, outputs=False) for c in configs]
        space = campaigns[0].space
        done, opening = 0, math.ceil(len(space.names) / space.max_targets)
        while done < configs[0]["rounds"]:
            count = max(opening - 1, 1) if batch_opening and done == 1 else 1
            for campaign in campaigns:
                numbered = enumerate(campaign.ask_many(count), done + 1)
                rows = Dataset.concatenate([_run(campaign, experiment, number) for number, experiment in numbered])
                np.savez(Path(folder, "rows.npz"), x=rows.x, values=rows.values, experiment=rows.experiment)
                campaign.tell_files([Path(folder, "rows.npz")])
            done += count
            yield campaigns


def final_round(config: dict, kind: str, strength: str) -> dict:
    """Where `random` or `cover` ends. They never read what was learned, so one fit at the end is enough."""
    acquisition = make_acquisition(kind, {"strength": strength if strength == "ends" else float(strength)})
    seed, parts = config["seed"], []
    with tempfile.TemporaryDirectory() as folder:
        campaign = Campaign.create(Path(folder, "run"), config, outputs=False)
        space, posterior = campaign.space, campaign.posterior
        for number in range(1, config["rounds"] + 1):
            rng = np.random.default_rng(derive_seed(seed, Stream.CHOOSE, number))
            values = space.draw(choose(acquisition, posterior, space, rng=rng), rng)
            parts.append(_run(campaign, Experiment(str(number), space.names, values), number))
            clamped_rows = posterior.clamped_rows + torch.as_tensor(parts[-1].targets.sum(0))
            posterior = dataclasses.replace(posterior, clamped_rows=clamped_rows)
        data, truth = Dataset.concatenate(parts), campaign.environment.truth
        posterior = fit(data, settings=campaign.config.posterior, limits=space.limits, seed=seed)
    return {"samples": len(data), "eshd": expected_shd(posterior.edge_probabilities(), truth.adjacency)}


def _run(campaign: Campaign, experiment: Experiment, number: int) -> Dataset:
    x = campaign.environment.query(experiment.values, derive_seed(campaign.config.seed, Stream.QUERY, number))
    return Dataset.of(x, experiment.values, names=experiment.names, experiment=np.full(len(x), experiment.id))
