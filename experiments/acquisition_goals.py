"""The rows that `effect` and `reach` save against the default, each for its own goal.

In each world, a pair of variables is drawn from those joined by a directed path. `effect` is asked for the total effect
of the first on the second, and `reach` to bring the second half as far as any one variable can push it. The truth poses
and marks these questions, and no acquisition sees it.
"""

import dataclasses

import numpy as np
from acquisition_campaigns import DEFAULT, Cell, parser, side_by_side
from measuring import world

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


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--nodes", type=int, default=10)
    options = arguments.parse_args()
    cell = Cell("linear", options.nodes, 2, 4)
    configs = cell.configs(options)
    questions = [Question.about(cell, config["seed"]) for config in configs]

    def marks(goal: str, campaigns: list[Campaign]) -> list[dict]:
        pairs = zip(questions, campaigns, strict=True)
        return [{"samples": c.rounds[-1]["samples"], "error": question.error(goal, c)} for question, c in pairs]

    for campaigns in side_by_side(configs, batch_opening=options.batch_opening):
        if campaigns[0].rounds[-1]["samples"] == cell.rounds * campaigns[0].space.samples:
            finals = {goal: marks(goal, campaigns) for goal in ("effect", "reach")}
    for goal, final in finals.items():
        pairs = zip(configs, questions, strict=True)
        own = [config | {"acquisition": {"kind": goal, "options": asked.options[goal]}} for config, asked in pairs]
        rounds = []
        for campaigns in side_by_side(own, batch_opening=options.batch_opening):
            rounds.append(marks(goal, campaigns))
            arms = {DEFAULT: dict(enumerate(zip(final))), goal: dict(enumerate(zip(*rounds, strict=True)))}
            comparison = Comparison(arms, "error")
            if comparison.saving(goal, DEFAULT).factor:
                break
        print(comparison, f"{goal} by round: {comparison.curve(goal).error[0].round(4)}", sep="\n", flush=True)


if __name__ == "__main__":
    main()
