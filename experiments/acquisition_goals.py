"""Experiments for one question."""

import dataclasses
from pathlib import Path

import numpy as np
from acquisition_campaigns import DEFAULT, Cell, side_by_side
from measuring import fresh_seeds, world
from records import Row, Table
from runner import main

from biols.acquisition import choose, make_acquisition
from biols.agent import Campaign
from biols.agent.compare.summary import Comparison


@dataclasses.dataclass(frozen=True)
class Question:
    source: int
    target: int
    effect: float
    value: float
    options: dict[str, dict]

    @classmethod
    def about(cls, cell: Cell, seed: int) -> "Question":
        environment = world(seed, nodes=cell.nodes, degree=cell.degree)
        names, identity = environment.names, np.eye(len(environment.names))
        total = np.linalg.inv(identity - environment.truth.weights) - identity
        source, target = np.random.default_rng(seed).choice(np.argwhere(np.abs(total) > 1e-9)).tolist()
        value = float(np.abs(total[:, target]).max() * environment.limits[source].high / 2)
        options = {
            "effect": {"source": names[source], "target": names[target]},
            "reach": {"values": {names[target]: value}},
        }
        return cls(source, target, total[source, target], value, options)

    def error(self, goal: str, campaign: Campaign) -> float:
        """Of the effect's posterior mean, or of where the setting that `reach` takes from this posterior lands."""
        posterior, truth, rng = campaign.posterior, campaign.environment.truth, np.random.default_rng(0)
        if goal == "effect":
            return abs(np.nan_to_num(posterior.total_effects()[0][self.source, self.target]) - self.effect)
        design = choose(make_acquisition(goal, self.options[goal]), posterior, campaign.space, rng=rng)
        values = campaign.space.draw(design, rng)
        landing = truth.propagate(np.broadcast_to(truth.intercept, values.shape), values)[:, self.target]
        return abs(landing.mean() - self.value) / truth.noise[self.target]


def goals(scratch: Path, *, seeds: range = fresh_seeds(10), nodes: int = 10) -> list[Table]:
    """What `effect` and `reach` save.

    ER-2 worlds with 4 targets a round, in each of which a pair of variables is drawn from those joined by a path.
    `effect` is asked for the total effect of the first on the second, and `reach` to bring the second half as far as
    any one variable can push it. The truth poses and marks these questions, and no acquisition sees it. Each must match
    the mean error that the default has after all [its rounds](#savings-behind-a-linear-readout).
    For `reach`, both arms are marked by
    the setting that `reach` takes from their posterior: the distance of its mean from the goal, in noise deviations.

    A saving is the first crossing of a noisy curve, which flatters it; the runs stop there, so they give no interval.
    `reach` has less to gain, because a variable's level is measured by every row that leaves it alone, as most of the
    default's rows do.
    """
    cell = Cell("linear", nodes, 2, 4)
    configs = cell.configs(seeds)
    questions = [Question.about(cell, config["seed"]) for config in configs]

    def marks(goal: str, campaigns: list[Campaign]) -> list[dict]:
        pairs = zip(questions, campaigns, strict=True)
        return [{"samples": c.rounds[-1]["samples"], "error": question.error(goal, c)} for question, c in pairs]

    for campaigns in side_by_side(configs):
        if campaigns[0].rounds[-1]["samples"] == cell.rounds * campaigns[0].space.samples:
            finals = {goal: marks(goal, campaigns) for goal in ("effect", "reach")}
    rows: list[Row] = []
    for goal, final in finals.items():
        pairs = zip(configs, questions, strict=True)
        own = [config | {"acquisition": {"kind": goal, "options": asked.options[goal]}} for config, asked in pairs]
        rounds = []
        for campaigns in side_by_side(own):
            rounds.append(marks(goal, campaigns))
            arms = {DEFAULT: dict(enumerate(zip(final))), goal: dict(enumerate(zip(*rounds, strict=True)))}
            saving = Comparison(arms, "error").saving(goal, DEFAULT)
            if saving.factor:
                break
        rows.append(
            {
                "Acquisition": f"`{goal}`",
                "Mean error of the default": f"{saving.goal:.2g}",
                "Rows of the default": f"{saving.baseline_rows:,.0f}",
                "Rows to match it": f"{saving.arm_rows:,.0f}" if saving.factor else "more",
                "Saving": f"{saving.factor:.1f}" if saving.factor else "below 1",
            }
        )
    return [Table(rows)]


PARTS = (goals,)

if __name__ == "__main__":
    main(__file__, PARTS)
