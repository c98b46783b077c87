"""What a comparison keeps of each campaign: its rounds, and each round's design and edge probabilities."""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from biols.agent.campaign import Campaign
from biols.agent.loop.seeds import Stream, derive_seed
from biols.agent.store.record import Round
from biols.environments import Host
from biols.environments.truth import true_weights

DESIGN_COLUMNS = ("round", "variable", "rows", "mean", "deviation", "low", "high", "reason")
EDGE_COLUMNS = ("round", "source", "target", "probability", "true")


class History(TypedDict):
    names: list[str]
    rounds: list[Round]
    designs: list[list[object]]
    """A row of `DESIGN_COLUMNS` for each target of each round."""
    probabilities: list[list[list[float]]]
    """`[round, source, target]`."""
    truth: list[list[bool]] | None


def run_with_history(campaign: Campaign, observational: int) -> History:
    """The `observational` rows, if any, are the first round."""
    environment, names = campaign.environment, campaign.space.names
    assert environment is not None
    probabilities = []

    def keep(_: object = None) -> None:
        probabilities.append(campaign.posterior.edge_probabilities().round(6).tolist())

    if observational:
        values = np.full((observational, len(names)), np.nan)
        x = Host(environment).query(values, derive_seed(campaign.config.seed, Stream.OBSERVE, 0))
        campaign.tell(None, x, values=values)
        keep()
    campaign.run(keep)
    weights = true_weights(environment)
    truth = None if weights is None else (weights != 0).tolist()
    designs = list(_designs(campaign))
    return History(names=list(names), rounds=campaign.rounds, designs=designs, probabilities=probabilities, truth=truth)


def edge_rows(history: History) -> Iterator[list[object]]:
    """Of `EDGE_COLUMNS`."""
    names, truth = history["names"], history["truth"]
    for row, matrix in zip(history["rounds"], history["probabilities"], strict=True):
        for i, j in np.argwhere(~np.eye(len(names), dtype=bool)).tolist():
            yield [row["round"], names[i], names[j], matrix[i][j], truth and int(truth[i][j])]


def _designs(campaign: Campaign) -> Iterator[list[object]]:
    data = campaign.data
    for experiment in campaign.experiments:
        for name in experiment.targets:
            values = data.values[data.experiment == experiment.id, data.names.index(name)]
            values = values[~np.isnan(values)]
            moments = (float(moment(values)) for moment in (np.mean, np.std, np.min, np.max))
            yield [experiment.round, name, len(values), *moments, experiment.reason]
