"""Progress displays: a line for each round and, on a terminal, a bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn

from biols.agent.store.record import Round

FORMATS = {
    "round": "d",
    "samples": ",d",
    "cost": ",.0f",
    "seconds": ".2f",
    "expected_errors": ".2f",
    "eshd": ".2f",
    "auroc": ".3f",
    "mcc": ".3f",
}


@contextmanager
def showing_count() -> Iterator[Callable[[int, int], None]]:
    """A bar for the campaigns of a comparison."""
    with _bar() as bar:
        task = bar.add_task("", total=None)
        yield lambda finished, total: bar.update(task, completed=finished, total=total)


@contextmanager
def showing_rounds(done: int, limit: int | None) -> Iterator[Callable[[Round], None]]:
    with _bar() as bar:
        task = bar.add_task("", total=limit, completed=done)

        def show(row: Round) -> None:
            shown = [name for name in FORMATS if name in row]
            if bar.tasks[0].completed == done:
                bar.console.print(_aligned({name: name for name in shown}), style="bold")
            cells = {name: "" if row[name] is None else format(row[name], FORMATS[name]) for name in shown}
            bar.console.print(_aligned(cells))
            bar.advance(task)

        yield show


def _bar() -> Progress:
    console = Console(markup=False, highlight=False, soft_wrap=True)
    columns = (SpinnerColumn(), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def _aligned(cells: dict[str, str]) -> str:
    return "  ".join(cell.rjust(max(len(name), 7)) for name, cell in cells.items())
