"""The `biols` command. Users' names are printed as plain text, never through rich's markup."""

import atexit
import gc
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable
from importlib import metadata, resources
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from biols.agent.campaign import NO_ENVIRONMENT, Campaign
from biols.agent.config.loading import load_config, parse_changes
from biols.agent.loop.stopping import CampaignFinished
from biols.agent.results.status import SHOWN, summary
from biols.agent.results.status import status as describe
from biols.agent.results.wording import counted, setting
from biols.agent.store.folder import RECORD, REPORT
from biols.agent.store.record import ExperimentRecord
from biols.errors import InputError
from biols.memory import OutOfMemory, explaining_memory
from biols.plugins import refusing_exit
from biols.processes import RARE_COLLECTION

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The campaign's folder.")]
Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder for the record and the results.")]
File = Annotated[Path, typer.Argument(metavar="CAMPAIGN.toml", help="The campaign file.")]
OptionalFile = Annotated[Path | None, typer.Argument(metavar="[CAMPAIGN.toml]", help="The campaign file.")]
Data = Annotated[list[Path], typer.Argument(metavar="DATA", help="CSV, TSV, xlsx, Parquet or .npz files.")]
Sets = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a campaign key; may be repeated.")
]


def _command(function: Callable[..., None]) -> Callable[..., None]:
    """Any command may run a plug-in, whose exit must be told from typer's own."""
    return app.command()(explaining_memory()(refusing_exit()(function)))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"biols {metadata.version('biols')}")
        raise typer.Exit


@app.callback()
def biols(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Which experiment to run next, when the causal variables are hidden behind vectors or images."""


@_command
def run(out: Out, file: OptionalFile = None, sets: Sets = None) -> None:
    """Run a closed loop on a simulator.

    Without a file this runs the demo, or resumes whatever DIR holds. The same call again resumes.
    """
    from biols.agent.results.progress import showing_rounds

    demo = Path(str(resources.files("biols.agent") / "demo.toml"))
    config = file or (Campaign.open(out).config if (out / RECORD).exists() else demo)
    changes = parse_changes(sets or ())
    if load_config(config, changes).environment is None:
        raise InputError(NO_ENVIRONMENT)
    campaign = Campaign.create(out, config, changes=changes)
    done = sum(experiment.asked and experiment.state == "told" for experiment in campaign.experiments)
    with showing_rounds(done, campaign.round_limit) as show:
        campaign.run(show)
    print(f"Finished. {campaign.finished}\n{summary(campaign)}\nResults: {out}, starting with {out / REPORT}")


@_command
def init(file: File, out: Out, sets: Sets = None) -> None:
    """Start a campaign for a lab, or any work done elsewhere."""
    existed = (out / RECORD).exists()
    space = Campaign.create(out, file, changes=parse_changes(sets or ())).space
    print(
        f"{out} {'already holds this' if existed else 'holds a new'} campaign: {len(space.names)} variables, "
        f"{counted(space.samples, 'row')} an experiment, at most {counted(space.max_targets, 'target')}.\n"
        f"Next: biols ask {out}"
    )


@_command
def ask(
    directory: Folder,
    count: Annotated[int, typer.Option(min=1, help="Top the pending experiments up to this many.")] = 1,
    sets: Sets = None,
) -> None:
    """Propose the next experiment and write its sheet."""
    campaign = _open(directory, sets)
    waiting = {experiment.id for experiment in campaign.pending}
    try:
        experiments = campaign.ask_many(count)
    except CampaignFinished as finished:
        print(f"The campaign is finished. {finished} To go on, raise that limit with --set.")
        return
    for experiment in experiments:
        print(
            f"{experiment.id}{' (still pending)' if experiment.id in waiting else ''}: "
            f"{counted(len(experiment.values), 'row')}, {setting(experiment.targets, campaign.space)}."
        )
        print(f"  Why: {experiment.reason}\n" if experiment.reason else "", end="")
        print(f"  Sheet: {directory / campaign.sheet(experiment.id).relative_to(campaign.directory)}")
    if others := [experiment.id for experiment in campaign.pending[count:]]:
        print(f"Also pending: {', '.join(others)}.")
    if len(experiments) < count:
        print(f"No more can be proposed. {campaign.finished}")


@_command
def tell(directory: Folder, data: Data, sets: Sets = None) -> None:
    """Add results, asked for or not, and update the posterior."""
    campaign = Campaign.open(directory)
    receipts = campaign.tell_files(data, changes=parse_changes(sets or ()))
    news = [receipt for receipt in receipts if receipt.changed]
    for receipt in receipts if len(receipts) <= SHOWN else news[:SHOWN]:
        print(receipt.message)
    if len(receipts) > SHOWN:
        print(f"In all, {counted(len(news), 'experiment')} changed; {len(receipts) - len(news)} were already told.")
    _conclude(campaign)


@_command
def withdraw(
    directory: Folder,
    id: Annotated[str, typer.Argument(metavar="ID", help="The experiment, as `biols status` lists it.")],
    undo: Annotated[bool, typer.Option("--undo", help="Take its results back in.")] = False,
) -> None:
    """Cancel a pending experiment, or leave a told one out. Its data is kept."""
    campaign = Campaign.open(directory)
    before = campaign.restore(id) if undo else campaign.withdraw(id)
    print(f"{before.id} {_outcome(before, undo)}.")
    if before.versions:
        _conclude(campaign)


@_command
def fit(
    data: Data,
    out: Out,
    config: Annotated[Path | None, typer.Option(metavar="CAMPAIGN.toml", help="A campaign file.")] = None,
    sets: Sets = None,
    report: Annotated[bool, typer.Option(help="Also write the report and the graph files.")] = True,
) -> None:
    """Start a campaign from existing data. It is then open to ask and tell."""
    campaign = Campaign.fit(out, data, config, changes=parse_changes(sets or ()), report=report)
    print(f"{summary(campaign)}\nResults: {out}, starting with {out / (REPORT if report else 'edges.csv')}")


@_command
def configure(directory: Folder, file: OptionalFile = None, sets: Sets = None) -> None:
    """Change limits, priors, acquisition or stop rules."""
    if file is None and not sets:
        raise InputError("Give an edited campaign file, or --set key.path=value.")
    campaign = Campaign.open(directory)
    if campaign.configure(parse_changes(sets or ()), config=file):
        _conclude(campaign)
    else:
        print("The campaign already has these settings; nothing changed.")


@_command
def compare(
    file: File,
    out: Out,
    acquisition: Annotated[
        list[str], typer.Option(metavar="[LABEL=]KIND[,KEY=VALUE]...", help="An arm; repeat it for each.")
    ],
    seeds: Annotated[int, typer.Option(min=1, help="How many worlds each arm runs on.")] = 10,
    workers: Annotated[int | None, typer.Option(min=1, help="Campaigns to run at once on this machine.")] = None,
    observational: Annotated[int, typer.Option(min=0, help="Rows with nothing set, to start each campaign.")] = 0,
    sets: Sets = None,
) -> None:
    """Compare acquisitions on the same simulated worlds.

    In an arm, `rounds` and dotted keys override the campaign file, and other keys are the acquisition's options.
    """
    from biols.agent.compare.running import compare
    from biols.agent.results.progress import showing_count

    config = load_config(file, parse_changes(sets or ()))
    with showing_count() as show:
        comparison = compare(
            config, acquisition, seeds, out, workers=workers, observational=observational, on_progress=show
        )
    print(comparison)


@_command
def status(
    directory: Folder,
    everything: Annotated[bool, typer.Option("--all", help="Cut no list short, and add the limits.")] = False,
) -> None:
    """Say what is pending, spent, settled and doubtful."""
    print(describe(Campaign.open(directory), shown=None if everything else SHOWN))


@_command
def report(directory: Folder, sets: Sets = None) -> None:
    """Write the report and the results, and update MLflow."""
    print(f"Report: {directory / _open(directory, sets).report().name}")


@_command
def ui(directory: Folder, port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Serve MLflow's web interface, on this machine only."""
    from biols.agent.tracking.ui import serve_ui

    serve_ui(directory, port, lambda address: print(f"The runs are at {address}\nCtrl-C stops the server.", flush=True))


def main() -> None:
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # torch's idle threads would spin against Ray and MLflow
    gc.set_threshold(RARE_COLLECTION)
    atexit.register(gc.freeze)  # spares the collection at exit
    notes = logging.getLogger("biols")
    notes.handlers, notes.propagate = [logging.StreamHandler()], False
    logging.getLogger("biols.agent").setLevel(logging.INFO)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinding stops Ray
    try:
        app(prog_name="biols")
    except SystemExit as ended:
        if ended.code in (128 + signal.SIGINT, 128 + signal.SIGTERM):
            print("Stopped. The same command will go on from here.", file=sys.stderr)
        raise
    except InputError as error:
        _fail(str(error), 2)
    except OutOfMemory as error:
        place = error.__cause__ and _place_in_plugin(error.__cause__)
        _fail(f"{error} {f'It happened in the plug-in, at {place}. ' if place else ''}No round is lost.", 1)
    except Exception as error:
        if place := _place_in_plugin(error):
            _fail(f"The plug-in failed at {place}: {type(error).__name__}: {error}\nNo round is lost.", 2)
        if not isinstance(error, OSError):
            raise
        where = f" ({error.filename})" if error.filename else ""
        _fail(
            f"{error.strerror or error}{where}. The campaign is intact. Once that is put right, repeat the command.", 1
        )


def _open(directory: Path, sets: list[str] | None) -> Campaign:
    campaign = Campaign.open(directory)
    if sets:
        campaign.configure(parse_changes(sets))
    return campaign


def _conclude(campaign: Campaign) -> None:
    print(summary(campaign), flush=True)
    if campaign.finished and not campaign.pending:
        print(f"The campaign is finished. {campaign.finished}")


def _outcome(before: ExperimentRecord, undo: bool) -> str:
    if before.state == ("told" if undo else "withdrawn"):
        return f"was already {'in use' if undo else 'withdrawn'}; nothing changed"
    if undo:
        return "is in use again"
    return "is cancelled" if before.state == "pending" else "is left out; its data is kept, and --undo takes it back in"


def _place_in_plugin(error: BaseException) -> str | None:
    places = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith("biols_plugin_")
    ]
    return places[-1] if places else None


def _fail(message: str, status: int) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(status)
