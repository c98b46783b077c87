"""Which of the optional terms are there: their prior odds, and the prospects of those that are not."""

import math

import torch
from torch import Tensor

from biols.inference.algebra import count_up, reachable
from biols.inference.engines.laplace.quadratic import Quadratic, TermEvidence
from biols.inference.engines.laplace.set_scatter import ScatterOdds
from biols.inference.engines.laplace.slabs import Slabs
from biols.inference.engines.laplace.terms import CAUSES, KINDS, OPTIONAL, Layout
from biols.inference.mechanisms.curves import SHAPES
from biols.inference.model import priors
from biols.inference.model.graphs import EdgeOdds


class TermOdds:
    """The prior log odds of each of some terms, given which of the others are there."""

    def __init__(self, layout: Layout, terms: Tensor, slabs: Slabs, edges: EdgeOdds) -> None:
        d, kind, self.edges = layout.d, layout.kind[terms], edges
        source, target = layout.source[terms], layout.target[terms]
        self.pair, self.reverse = source * d + target, target * d + source
        self.is_edge, self.is_bend = kind == KINDS["weights"], kind == KINDS["bends"]
        self.required = edges.required.flatten().double()
        self.is_stated, self.bias = edges.is_stated.flatten()[self.pair], edges.bias.flatten()[self.pair]
        self.is_unstated = (~edges.is_stated).flatten().double()
        shape = (layout.cause[terms] - d * CAUSES.index("curve")) % SHAPES
        self.lead = self.bias.new_tensor(priors.LEAD_CURVE_CHANCES)[shape] * self.is_bend
        self.same_kind = (kind == kind[:, None]).double().fill_diagonal_(0.0)
        self.scatter = ScatterOdds(slabs.scatter, layout, terms, slabs.present)

        counts = {name: mask.sum().double() for name, mask in layout.split(slabs.allowed).items()}
        families = [priors.Sparsity.of(name, counts[name]) for name in OPTIONAL]
        self.family = priors.Sparsity(*(torch.stack(parts)[kind] for parts in zip(*families, strict=True)))
        self.hidden = (kind == KINDS["hidden"]).nonzero()[:, 0]
        self.ends = torch.stack([source[self.hidden], target[self.hidden]])
        self.hidden_prior = priors.hidden_pairs_prior(d, len(self.hidden), kind.device)
        backwards = self.bias.new_tensor(d * (d - 1) / 2)
        loops = torch.arange(d * d, device=kind.device).double()
        self.loop = priors.Sparsity.of("loops", backwards).log_odds(loops) + math.log(2)
        """By the number of other loops. Either of two edges could be the one that runs against the order."""

    def __call__(self, present: Tensor) -> tuple[Tensor, Tensor]:
        """For `(C, m)` booleans. Also returns which terms close a loop."""
        is_there, chains, d = present.double(), len(present), len(self.edges.bias)
        own_straight, own_lead = is_there * self.is_edge, is_there * self.lead
        straight = self.required.repeat(chains, 1).index_add_(1, self.pair, own_straight)
        lead = torch.zeros_like(straight).index_add_(1, self.pair, own_lead)
        joined = (straight + lead > 0).double()
        leads_back = reachable(joined.view(chains, d, d)).mT.flatten(1)
        closes_loop = leads_back[:, self.pair]
        own_pair, is_straight = joined[:, self.pair], straight[:, self.pair] > 0

        others = ((joined @ self.is_unstated)[:, None] - own_pair).clamp_(0, len(self.edges.by_count) - 1)
        edge = self.bias + self.edges.by_count[others.long()].masked_fill_(self.is_stated, 0.0)
        loops = ((joined * leads_back).sum(1, True) / 2 - own_pair).clamp_(min=0)  # exact for loops of two or three
        edge = torch.where(closes_loop, edge.minimum(self.loop[loops.long()]), edge)
        flat = self.scatter.add_to(self.family.log_odds(is_there @ self.same_kind), present)
        flat[:, self.hidden] = self._hidden_odds(present[:, self.hidden].long())
        other_lead = lead[:, self.pair] - own_lead
        is_bent = other_lead > 1e-9
        edge_term = edge.masked_fill(is_bent, math.log(priors.ALSO_STRAIGHT / (1 - priors.ALSO_STRAIGHT)))

        bends = priors.Sparsity.of("bends", joined.sum(1, True) + 1 - own_pair)
        first = bends.log_odds((lead > 0).sum(1, True) - (own_lead > 0).double())
        first += torch.where(is_straight, math.log(priors.ALSO_STRAIGHT), edge + math.log(1 - priors.ALSO_STRAIGHT))
        first += self.lead.log() + (SHAPES - 1) * math.log(1 - priors.FURTHER_CURVE)
        further = (self.lead / other_lead).log1p() + math.log(priors.FURTHER_CURVE / (1 - priors.FURTHER_CURVE))
        bend_term = further.where(is_bent, first)
        return edge_term.where(self.is_edge, bend_term.where(self.is_bend, flat)), closes_loop & self.is_edge

    def _hidden_odds(self, own: Tensor) -> Tensor:
        degree = own.new_zeros(len(own), len(self.edges.bias)).index_add_(1, self.ends.flatten(), own.repeat(1, 2))
        new = (degree[:, self.ends] == own[:, None]).sum(1)
        touched, pairs = degree.bool().sum(1, True) - new * own, own.sum(1, True) - own
        return self.hidden_prior[touched + new, pairs + 1] - self.hidden_prior[touched, pairs]

    def joint(self, present: Tensor) -> float:
        """The log odds of these `(m,)` terms against none, adding one at a time."""
        terms = present.nonzero()
        before = present & (count_up(len(present), present.device) < terms)
        return float(self(before)[0].gather(1, terms).sum()) if len(terms) else 0.0


def prospects(quadratic: Quadratic, odds: TermOdds, present: Tensor) -> tuple[Tensor, TermEvidence, Tensor]:
    """Each absent term's log odds of entering, alone or in exchange for one that is there.

    Also returns every term's evidence alone, with the prior added, and whether it closes a loop.
    """
    exchanged, alone, closes_loop = _exchanges(quadratic, odds, present)
    return torch.cat([exchanged, alone.gain[None]]).amax(0), alone, closes_loop


def replaceable(quadratic: Quadratic, odds: TermOdds, present: Tensor) -> Tensor:
    """The terms that are there, first those that cost least to drop or to exchange for another."""
    exchanged, alone, _ = _exchanges(quadratic, odds, present)
    best = torch.cat([exchanged.masked_fill(present, -torch.inf), -alone.gain[present, None]], dim=1).amax(1)
    return present.nonzero()[best.argsort(descending=True, stable=True), 0]


def _exchanges(quadratic: Quadratic, odds: TermOdds, present: Tensor) -> tuple[Tensor, TermEvidence, Tensor]:
    """The first is `[term that leaves, term that enters]`."""
    table, (prior, closes_loop) = quadratic.swept(present), (part[0] for part in odds(present[None]))
    pivot, pull, rivals = table.diagonal(), table[:, -1], present.nonzero()[:, 0]
    alone = quadratic.evidence(pivot, pull, present)
    alone = alone._replace(gain=alone.gain + prior)
    link = table[rivals, :-1] / pivot[rivals, None]
    after = quadratic.evidence(pivot - link * table[rivals, :-1], pull - link * pull[rivals, None], present)
    # Turning an edge round closes no loop.
    is_turned = odds.is_edge & odds.is_edge[rivals, None] & (odds.pair == odds.reverse[rivals, None])
    exchanged = after.gain + prior[rivals, None].where(is_turned, prior) - alone.gain[rivals, None].clamp(min=0)
    return exchanged, alone, closes_loop


def crowd_log_odds(log_factors: Tensor) -> Tensor:
    """That a flaw with a uniform rate has any term at all, were the terms' Bayes factors independent."""
    rates = torch.linspace(0.025, 0.975, 20, dtype=log_factors.dtype, device=log_factors.device)[:, None]
    some = torch.logaddexp((-rates).log1p(), rates.log() + log_factors).sum(1).logsumexp(0) - math.log(len(rates))
    none = 1 / (len(log_factors) + 1)
    return (some.exp() - none).clamp(min=1e-30).log() + math.log(priors.FLAW / (1 - priors.FLAW + priors.FLAW * none))
