"""Names as short labels for figures."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

_LONGEST = 22
_HEAD, _TAIL, _LEAD_IN = 5, 7, 4
_GAP = "\N{HORIZONTAL ELLIPSIS}"


def distinct_labels(names: Sequence[str]) -> list[str]:
    """A long name keeps both ends, or else the part that tells it from the others; failing that, it is numbered."""
    texts = [" ".join("".join(c if c.isprintable() else " " for c in name).split()) for name in names]
    alike = defaultdict(list)
    for text in texts:
        alike[_both_ends(text)].append(text)
    labels = [_around_difference(text, alike[_both_ends(text)]) for text in texts]
    uses, taken = Counter(labels), set(labels)
    for index, (name, label) in enumerate(zip(names, labels, strict=True)):
        if uses[label] > 1 and label != name:
            numbered = (f"{label[: _LONGEST - len(f' #{n}')]} #{n}" for n in range(1, len(taken) + 2))
            labels[index] = next(candidate for candidate in numbered if candidate not in taken)
            taken.add(labels[index])
    return labels


def ems(label: str) -> float:
    """An estimate of the width that holds whichever font draws the label."""
    return sum(map(_character_ems, label))


def _character_ems(character: str) -> float:
    if character in f"MWmw@%{_GAP}" or unicodedata.east_asian_width(character) in "WF":
        return 1.0
    return 0.74 if character.isupper() else 0.62


def _both_ends(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - _TAIL - 1]}{_GAP}{text[-_TAIL:]}"


def _shared_start(text: str, other: str) -> int:
    return next((at for at, character in enumerate(text) if character != other[at : at + 1]), len(text))


def _around_difference(text: str, alike: list[str]) -> str:
    shared = [_shared_start(text, other) for other in alike if other != text]
    if not shared or len(text) <= _LONGEST:
        return _both_ends(text)
    room = _LONGEST - _HEAD - 1
    rest = text[min(max(shared) - _LEAD_IN, len(text) - room) :]
    return f"{text[:_HEAD]}{_GAP}{rest if len(rest) <= room else rest[: room - 1] + _GAP}"
