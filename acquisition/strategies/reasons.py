"""Wording for the sentence that says why a design was chosen."""

from collections.abc import Sequence

from torch import Tensor

MOST_LISTED = 6


def listed(items: Sequence[str]) -> str:
    """As in "a, b and c"."""
    if len(items) > MOST_LISTED:
        items = [*items[: MOST_LISTED - 1], f"{len(items) - MOST_LISTED + 1} more"]
    return " and ".join([", ".join(items[:-1]), items[-1]] if len(items) > 1 else items)


def leading_edges(gains: Tensor, names: Sequence[str], link: str = "->") -> str:
    """The few edges with the largest of the `(d, d)` gains."""
    top, edges = gains.flatten().topk(min(3, gains.numel()))
    pairs = [divmod(edge, len(names)) for edge in edges[top >= top[0] / 10].tolist()]
    return listed([f"{names[source]} {link} {names[target]}" for source, target in pairs])
