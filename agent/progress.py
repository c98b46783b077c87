"""The progress display of a closed loop: a line a round and, on a terminal, a bar below them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn

from biols.agent.record import Round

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
def showing_rounds(done: int, limit: int | None) -> Iterator[Callable[[Round], None]]:
    console = Console(markup=False, highlight=False, soft_wrap=True)
    columns = (SpinnerColumn(), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=limit, completed=done)

        def show(row: Round) -> None:
            cells = {
                name: "" if row[name] is None else format(row[name], spec)
                for name, spec in FORMATS.items()
                if name in row
            }
            if bar.tasks[0].completed == done:
                console.print(_aligned({name: name for name in cells}), style="bold")
            console.print(_aligned(cells))
            bar.advance(task)

        yield show


def _aligned(cells: dict[str, str]) -> str:
    return "  ".join(cell.rjust(max(len(name), 7)) for name, cell in cells.items())
