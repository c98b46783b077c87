"""The search for the likeliest terms, by Fisher scoring in alternation with moves on the Laplace approximation."""

import copy
import math

import torch
from torch import Tensor

from biols.inference.algebra import eye
from biols.inference.engines.laplace.flips import Start, climb, kicked, toggled
from biols.inference.engines.laplace.indicators import TermOdds, crowd_log_odds, prospects
from biols.inference.engines.laplace.likelihood import Likelihood
from biols.inference.engines.laplace.observed import Observed
from biols.inference.engines.laplace.plates import Plates, with_slack
from biols.inference.engines.laplace.quadratic import Quadratic
from biols.inference.engines.laplace.slabs import Setting, Slabs
from biols.inference.engines.laplace.starts import first_guess, retreat
from biols.inference.engines.laplace.terms import KINDS, Layout
from biols.inference.engines.laplace.turning import turn_bare
from biols.inference.randomness import Randomness

SCREENED = {"weights": 2.0, "hidden": 0.5, "off_target": 0.5, "bends": 0.5}
"""Each family's share of the candidates. An edge that the unmixing hides scores weakly alone, so edges get most."""
WHOLE_UNMIXING = 32
"""Up to this many variables, every entry of the unmixing matrix is refitted; beyond, those near terms in question."""
MOST_ROUNDS, MOST_SETBACKS, MOST_NEWTON_STEPS = 20, 2, 6
SETTLED = 2.0
"""In nats: a smaller gain is left to the draws."""
LAST_STEP = 10.0
"""After a Newton step that gains less, the next would gain about a hundredth of that."""
NEGLIGIBLE = 12.0
"""A mode that is this many nats less likely gets no chains."""
STEP_LENGTHS = (1.0, 0.5, 0.2, 0.05, 0.0)


class Search:
    def __init__(self, observed: Observed, weights: Tensor, setting: Setting, random: Randomness) -> None:
        """It starts from a system without flaws and with these `weights`."""
        self.plates, self.setting, self.random = Plates(observed), setting, random
        self.is_mixed = observed.is_mixed
        self.layout = Layout(len(weights), weights.device)
        self.present = self.layout.filled(False)
        """The optional terms that are there."""
        self.layout.split(self.present)["weights"][:] = (weights != 0) & ~setting.edges.forbidden
        vector = first_guess(self.plates, self.layout, weights * ~setting.edges.forbidden)
        self.present |= (self.layout.kind == KINDS["gain"]) & (vector != 0)
        self._settle(vector, learn=True)
        self.present &= self.slabs.allowed & ~self.slabs.certain

    def flaw_odds(self) -> float:
        """The odds of any hidden cause, loop, leak, blur, bend or off-target effect, at first sight."""
        quadratic = self._approximate(self._candidates(1 / 3), whole=False)
        present, odds = self.present[quadratic.optional], self.odds(quadratic)
        best, alone, closes_loop = prospects(quadratic, odds, present)
        is_flaw = ~odds.is_edge & (self.layout.kind[quadratic.optional] != KINDS["gain"])
        log_odds = [best[is_flaw & ~present], alone.gain[closes_loop]]
        if self.is_mixed:  # each leak alone passes for an imprecise clamp, but they come in crowds
            log_factors = best - odds(present[None])[0][0] + self.slabs.support[quadratic.optional]
            log_odds.append(crowd_log_odds(log_factors[self.layout.kind[quadratic.optional] == KINDS["leak"]])[None])
        return float(torch.cat(log_odds).exp().sum())

    def edges_alone(self, *, every: bool) -> Quadratic:
        """The approximation without flaws, over `every` edge or else the likely ones."""
        is_edge = (self.layout.kind == KINDS["weights"]) & self.slabs.allowed & ~self.slabs.certain
        terms = is_edge.nonzero()[:, 0] if every else (likely := self._candidates(1.0))[is_edge[likely]]
        return Quadratic(self.now, self.slabs, self._certain(terms, whole=True), terms)

    def at_best(self, quadratic: Quadratic) -> "Search":
        """A copy with the terms that this approximation likes best. The parameters stay."""
        other = self._copy()
        found, _ = other._climb(quadratic)
        other.present[quadratic.optional] = found
        return other

    def odds(self, quadratic: Quadratic) -> TermOdds:
        return TermOdds(self.layout, quadratic.optional, self.slabs, self.setting.edges)

    def rival(self, quadratic: Quadratic, odds: TermOdds) -> Start | None:
        """Behind a readout, a mode that no chain would reach by single flips, unless it is negligible.

        Leaks there pass for imprecise clamps, another unmixing and another graph, and clamps tend to fail together.
        """
        present, terms = self.present[quadratic.optional], quadratic.optional
        leaks = (self.layout.kind[terms] == KINDS["leak"]) & (present | (self.slabs.support[terms] > 0))
        count, there = int(leaks.sum()) * self.is_mixed, int(present[leaks].sum())
        far = [wanted for wanted, flips in ((True, count - there), (False, there)) if 4 * flips >= count > 0]
        found = [toggled(quadratic, odds, present, leaks, wanted) for wanted in far]
        return max((mode for mode in found if mode.level > -NEGLIGIBLE), key=lambda mode: mode.level, default=None)

    def screen(self, name: str) -> tuple[Tensor, Tensor, Tensor]:
        """A matrix family's log Bayes factors, estimates and variances, each as if all other parameters were known."""
        score, deviation = self.layout.split(self.now.score)[name], self.layout.split(self.slabs.deviation)[name]
        variance = 1 / (self.now.own_information(name) + deviation.pow(-2))
        relative = variance / deviation.square()
        return (score.square() * variance + relative.log()) / 2, score * variance, variance

    def ascend(self, *, learn: bool) -> Quadratic:
        """To the best mode on the way up: a move that the approximation promises may turn out a loss."""
        self._refit()
        tried, learned, highest, last_rise, best = [], 0.0, -math.inf, 0, None
        for done in range(MOST_ROUNDS + 1):
            if learn:  # that changes the rows, so what it adds to the fit is no merit of the terms
                learned -= self._fit()
                self._settle(self.now.vector, learn=True)
                learned += self._fit()
            quadratic = self._approximate(self._candidates(1.0), whole=True)
            self.prune(quadratic)
            tried.append(self.present)
            found, gain = self._climb(quadratic)
            level = self.evidence(quadratic) - learned
            if not level < highest - SETTLED:
                best = self._copy(), quadratic
            if level > highest + SETTLED:
                highest, last_rise = level, done
            present = self.layout.filled(False).index_put((quadratic.optional,), found)
            is_new = gain > SETTLED and not any(map(present.equal, tried))
            if done in (MOST_ROUNDS, last_rise + MOST_SETBACKS) or ((done or not learn) and not is_new):
                break
            self.present = present
            self._move(quadratic.solve(found[None])[0])
            self._refit()
        assert best is not None
        vars(self).update(vars(best[0]))
        return best[1]

    def _copy(self) -> "Search":
        other = copy.copy(self)
        other.plates, other.present = copy.copy(self.plates), self.present.clone()
        return other

    def turned(self, source: int, target: int) -> "Search | None":
        """A copy with this edge turned round, and without the flaws between its ends."""
        other, vector = self._copy(), self.now.vector.clone()
        at, there, ends = self.layout.split(vector), self.layout.split(other.present), [source, target]
        if not there["weights"][source, target]:
            return None
        turn_bare(at, there, source, target)
        at["weights"].mul_(self.layout.split(self.slabs.allowed)["weights"])
        there["weights"][:, ends] = (at["weights"] != 0)[:, ends] & ~self.setting.edges.required[:, ends]
        other._settle(vector)
        return other if other.now.log_density() > -math.inf else None

    def restarted(self, edges: Tensor, hidden: Tensor) -> "Search":
        """A copy with only these `(d, d)` edges, and with hidden causes between these pairs."""
        other = self._copy()
        there, weights = self.layout.split(other.present), self.now.at["weights"]
        there["weights"] &= edges
        there["bends"][:] = there["off_target"][:] = False
        there["hidden"][:] = hidden | hidden.T
        other.present &= self.slabs.allowed
        other._settle(first_guess(other.plates, self.layout, weights * (edges | self.setting.edges.required)))
        return other

    def evidence(self, quadratic: Quadratic) -> float:
        """The log posterior of the present terms, up to what all sets share: the fit, less what each term costs."""
        present = self.present[quadratic.optional]
        return self._fit() + self.odds(quadratic).joint(present) - quadratic.occam_cost(present)

    def _fit(self) -> float:
        volume = self.plates.counts.sum() * torch.linalg.slogdet(self.plates.unmixing).logabsdet
        return float((self.now.log_density() + volume) / self.setting.dispersion.max())

    def _settle(self, vector: Tensor, *, learn: bool = False) -> None:
        """Go to these parameters. The unmixing passes into the readings, and the priors are fitted anew."""
        vector = vector.clone()
        unmixing = self.layout.split(vector)["unmixing"]
        if unmixing.any():
            self.plates.unmix(eye(self.layout.d, vector) + unmixing)
            unmixing.zero_()
        now = self.plates.learn(self.layout, vector) if learn else Likelihood(self.plates.sample(), self.layout, vector)
        parents = self.layout.joined(self.present).sum(0)
        self.now = with_slack(now, 1.0 + parents, 1.0 + self.layout.d * self.is_mixed)
        self.slabs = Slabs(self.now, self.present, self.setting)

    def _candidates(self, breadth: float) -> Tensor:
        """The terms that are there, those that could replace one, and those that score best alone."""
        layout, wanted, is_open = self.layout, self.present.clone(), self.slabs.allowed & ~self.slabs.certain
        present, want = layout.split(self.present), layout.split(wanted)
        joined = layout.joined(self.present)
        want["weights"] |= joined | joined.T | present["hidden"] | present["hidden"].T | present["off_target"]
        want["hidden"] |= joined | joined.T
        want["off_target"] |= joined
        want["leak"][:] = want["blur"][:] = want["gain"][:] = True
        for name, share in SCREENED.items():
            _, estimate, variance = self.screen(name)
            merit = (estimate.square() / variance).masked_fill_(want[name] | ~layout.split(is_open)[name], -1).flatten()
            count = round(share * (12 + layout.d) * breadth)
            want[name].view(-1)[merit.topk(min(count, len(merit))).indices] = True
        return ((wanted & is_open) | self.present).nonzero()[:, 0]

    def _certain(self, optional: Tensor, *, whole: bool) -> Tensor:
        layout, certain = self.layout, self.slabs.certain.clone()
        if self.is_mixed and not (whole and layout.d <= WHOLE_UNMIXING):
            unmixing = layout.split(certain)["unmixing"]
            near = torch.zeros_like(unmixing)
            near[layout.source[optional], layout.target[optional]] = True
            if whole:
                merit = self.screen("unmixing")[0].masked_fill_(near | ~unmixing, -math.inf).flatten()
                near = (near | near.T).flatten().index_fill(0, merit.topk(4 * layout.d).indices, True).view_as(near)
            unmixing &= near
        return certain.nonzero()[:, 0]

    def _approximate(self, optional: Tensor, *, whole: bool) -> Quadratic:
        quadratic = Quadratic(self.now, self.slabs, self._certain(optional, whole=whole), optional)
        quadratic.disperse(self.setting.dispersion)
        return quadratic

    def prune(self, quadratic: Quadratic) -> None:
        """Keep the absent terms with the best prospects. What is known of the other edges goes into `outsiders`."""
        present, odds = self.present[quadratic.optional], self.odds(quadratic)
        best, alone, _ = prospects(quadratic, odds, present)
        is_leak = self.layout.kind[quadratic.optional] == KINDS["leak"]  # one may stand in for many edges
        ranking = best.masked_fill(present | is_leak, math.inf).argsort(descending=True, stable=True)
        self.outsiders = quadratic.optional, alone.gain, alone.mean * quadratic.unit, alone.variance * quadratic.unit**2
        quadratic.narrow(ranking[: int((present | is_leak).sum()) + 32 + 2 * self.layout.d].sort().values)

    def _climb(self, quadratic: Quadratic) -> Start:
        """The best set of terms that a few chains meet, and by how much it beats the present one."""
        odds = self.odds(quadratic)
        best = climb(quadratic, odds, Start(self.present[quadratic.optional]), self.random)
        rival = self.rival(quadratic, odds) if best.level <= SETTLED else None
        self.has_rival = rival is not None
        if rival:
            best = max(best, climb(quadratic, odds, rival, self.random), key=lambda mode: mode.level)
        return best if best.level > SETTLED else kicked(quadratic, odds, best)

    def _refit(self) -> None:
        for _ in range(MOST_NEWTON_STEPS):
            if self._move(self._newton_goal()) < LAST_STEP:
                break

    def _newton_goal(self) -> Tensor:
        terms = self.present.nonzero()[:, 0]
        quadratic = Quadratic(self.now, self.slabs, torch.cat([self._certain(terms, whole=True), terms]), terms[:0])
        return quadratic.solve(self.present[None, :0])[0]

    def _move(self, goal: Tensor) -> float:
        """Go towards `goal` as far as pays, with the absent terms at zero. Returns the gain."""
        now, layout, slabs = self.now, self.layout, self.slabs
        is_there = self.present | slabs.certain | (layout.kind > KINDS["unmixing"])

        start = now.chart.position
        before = -math.inf if (start * ~is_there).any() else now.log_density() + slabs.log_density(start, is_there)
        best, reached = now.vector * is_there, -math.inf
        for length in STEP_LENGTHS:
            position = start.lerp(goal, length) * is_there
            layout.split(position)["variance"].clamp_(min=now.at["variance"] / 5)
            vector = now.chart.parameters(position[None])[0] * is_there
            found = Likelihood(now.sample, layout, vector).log_density() + slabs.log_density(position, is_there)
            if found > reached:
                best, reached = vector, found
            elif reached > -math.inf:
                break
            if found > before > -math.inf:
                break
        self._settle(best if reached > -math.inf else retreat(now.sample, layout, best))
        return reached - before if before > -math.inf else math.inf
