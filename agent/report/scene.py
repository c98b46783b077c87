"""What the graph shows: its boxes and arrows, before they have places."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from biols.agent.report import shapes, style
from biols.agent.report.edges import Edge, open_edges
from biols.agent.report.labels import distinct_labels
from biols.agent.report.marks import Bend, Leak, Marks
from biols.agent.report.shapes import Box, Stroke
from biols.agent.results.tables import SETTLED
from biols.findings import LIKELY, Verdict
from biols.inference import Posterior

_LABELLED_UP_TO = 30
_FEWEST_EXTRAS = 15
"""Each kind of arrow that is no likely edge is drawn up to this many, or one for each variable."""
_COLOURS = {1: style.RAISES, -1: style.LOWERS, 0: style.UNSIGNED}


class Arrow(NamedTuple):
    source: int
    target: int
    stroke: Stroke
    kind: str = "edge"
    label: str = ""
    bend: Bend | None = None

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.source}-{self.target}"


@dataclass(frozen=True)
class Scene:
    variables: list[Box]
    hidden: list[Box]
    """Their numbers go on from the variables'."""
    arrows: list[Arrow]
    """Those that matter most to the layout first."""
    undrawn: int
    """The hidden causes and off-target effects for which there is no room."""

    @classmethod
    def of(cls, posterior: Posterior, marks: Marks) -> Self:
        labels, count = distinct_labels(posterior.names), len(posterior.names)
        most = max(count, _FEWEST_EXTRAS)
        edges = _worth_drawing(open_edges(posterior), most)
        arrows = [_edge_arrow(edge, marks, is_labelled=len(edges) <= _LABELLED_UP_TO) for edge in edges]
        totals = itertools.accumulate(len(cause.members) for cause in marks.hidden)
        causes = marks.hidden[: sum(total <= most for total in totals)]
        for node, cause in enumerate(causes, count):
            stroke = shapes.HIDDEN_STROKE.faded(cause.probability)
            arrows += [Arrow(node, member, stroke, "hidden-edge") for member in cause.members]
        off_target = list(marks.off_target.items())[:most]
        for pair, probability in off_target:
            arrows.append(Arrow(*pair, shapes.OFF_TARGET_STROKE.faded(probability), "off-target-edge"))
        return cls(
            [_variable_box(labels[i], verdict, marks.leaks.get(i)) for i, verdict in enumerate(posterior.verdicts)],
            [shapes.HIDDEN_BOX._replace(label=_hedged("hidden", cause.probability)) for cause in causes],
            arrows,
            len(marks.hidden) - len(causes) + len(marks.off_target) - len(off_target),
        )


def _worth_drawing(edges: Sequence[Edge], most_unlikely: int) -> list[Edge]:
    """Rival directions share an arrow. Unlikely edges are not drawn where they only repeat the prior."""
    drawn: dict[tuple[int, int], Edge] = {}
    for edge in sorted(edges, key=lambda edge: -edge.probability):
        is_rival = edge.direction_open and (edge.target, edge.source) in drawn
        if (edge.identified or edge.probability > LIKELY) and not is_rival:
            drawn[edge.source, edge.target] = edge
    likely = sum(edge.probability > LIKELY for edge in drawn.values())
    return list(drawn.values())[: likely + most_unlikely]


def _edge_arrow(edge: Edge, marks: Marks, *, is_labelled: bool) -> Arrow:
    pair = edge.source, edge.target
    bend = marks.bends.get(pair)
    stroke = Stroke(
        colour=style.TURNS if bend and bend.turns else _COLOURS[edge.sign],
        dashes=None if edge.settled else shapes.DOUBTFUL,
        strength=min(edge.probability + edge.reverse * edge.direction_open, 1),
        two_heads=edge.direction_open,
        looped=pair in marks.looped,
    )
    weight = "" if bend else style.rounded(edge.weight, 2)
    label = weight if edge.settled else f"{edge.probability:.0%}"
    return Arrow(*pair, stroke, label=label if is_labelled else "", bend=bend)


def _variable_box(label: str, verdict: Verdict, leak: Leak | None) -> Box:
    if leak:
        return shapes.LEAKY_BOX._replace(label=label, note=_hedged(f"holds {leak.holds:.0%}", leak.probability))
    return Box(label) if verdict.identified else shapes.UNIDENTIFIED_BOX._replace(label=label)


def _hedged(text: str, probability: float) -> str:
    return text if probability >= SETTLED else f"{text}?"
