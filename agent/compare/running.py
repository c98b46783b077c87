"""`biols compare`: a campaign for each arm and seed, with every arm on the same worlds."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from biols.agent.compare.arms import Arm
from biols.agent.compare.folder import Folder
from biols.agent.compare.history import History
from biols.agent.compare.jobs import Job
from biols.agent.compare.summary import Comparison
from biols.agent.compare.tracking import Finished, Tracking
from biols.agent.config.keys import MAX_SAMPLES, Config
from biols.agent.config.loading import ConfigSource, load_config
from biols.agent.loop.setup import Objects, Setup, first_record
from biols.agent.loop.stopping import stop_reason
from biols.agent.store.folder import Store
from biols.environments.cluster import Cluster
from biols.environments.shipping import pack
from biols.errors import InputError
from biols.memory import OutOfMemory, explaining_memory
from biols.plugins import refusing_exit

MAX_CAMPAIGNS = 100_000
SHOWN_FAILURES = 3
METRICS = ("eshd", "response_error", "expected_errors")

Outcome = tuple[int, History | None, str | None]
"""A job's position, and its history or else why it failed."""


@refusing_exit()
def compare(
    config: ConfigSource,
    arms: Sequence[str | Arm],
    seeds: int,
    out: str | Path,
    *,
    workers: int | None = None,
    observational: int = 0,
    on_progress: Callable[[int, int], None] = lambda finished, total: None,
) -> Comparison:
    """Run every arm on `seeds` worlds, counting up from the config's seed, and write the results into `out`.

    Campaigns that `out` already holds are not run again. `workers` limits how many run at once on this machine.
    Each campaign starts from `observational` rows in which nothing is set, the same for all arms.
    """
    base, directory = load_config(config), Path(out).expanduser().absolute()
    if base.environment is None:
        raise InputError("A comparison needs an [environment] to run on.")
    if workers is not None and (workers < 1 or base.environment.address):
        raise InputError("workers must be at least 1, and does not apply to a cluster, where each free CPU runs one.")
    if not 0 <= observational <= MAX_SAMPLES:
        raise InputError(f"observational must be from 0 to {MAX_SAMPLES:,} rows, not {observational:,}.")
    parsed = [Arm.parse(arm) if isinstance(arm, str) else arm for arm in arms]
    jobs = _plan(base, parsed, seeds, observational, directory)
    folder = Folder(directory, Job.of(base, observational))
    digests = {place: job.digest() for place, job in jobs.items()}
    done = {digest: history for digest in digests.values() if (history := folder.history(digest))}
    todo = list({digests[place]: place for place in jobs if digests[place] not in done}.values())

    tracking = Tracking(folder, base)
    latest: list[Finished] = []
    failures, total = [], len(done) + len(todo)
    on_progress(len(done), total)
    with closing(_run([jobs[place] for place in todo], base, workers)) as outcomes:
        for index, history, problem in outcomes:
            label, seed = todo[index]
            if history is None:
                failures.append(f"{label}, seed {seed}: {problem}")
                continue
            folder.keep(jobs[label, seed], history)
            done[digests[label, seed]] = history
            latest.append((label, jobs[label, seed], history["rounds"]))
            tracking.show(latest)
            on_progress(len(done), total)

    histories: dict[str, dict[int, History]] = {label: {} for label, _ in jobs}
    finished: list[Finished] = []
    for (label, seed), digest in digests.items():
        if digest in done:
            histories[label][seed] = done[digest]
            finished.append((label, jobs[label, seed], done[digest]["rounds"]))
    folder.write_rounds(histories)
    if failures:
        tracking.finish(finished)
        heading = f"{len(failures)} of {total} campaigns failed; the others are kept."
        raise InputError("\n  ".join([heading, *failures[:SHOWN_FAILURES]]))
    metric = next(key for key in METRICS if all(key in history["rounds"][0] for history in done.values()))
    campaigns = {label: {seed: one["rounds"] for seed, one in own.items()} for label, own in histories.items()}
    comparison = Comparison(campaigns, metric, histories)
    folder.write_summary(comparison)
    tracking.finish(finished)
    return comparison


def _plan(
    base: Config, arms: Sequence[Arm], seeds: int, observational: int, directory: Path
) -> dict[tuple[str, int], Job]:
    """A checked job for each label and seed, one world after another."""
    if not arms or not 1 <= seeds <= MAX_CAMPAIGNS / len(arms):
        raise InputError(f"A comparison needs at least one arm and one seed, and at most {MAX_CAMPAIGNS:,} campaigns.")
    first: dict[str, Job] = {}
    for arm in arms:
        if arm.label in first:
            raise InputError(f"Two arms are called {arm.label!r}. Give each its own name, as in label=KIND.")
        try:
            config = load_config(base, arm.changes)
            _check(config, directory)
            first[arm.label] = Job.of(config, observational)
        except InputError as error:
            raise InputError(f"The arm {arm.label!r}: {error}") from error
    return {
        (label, seed): replace(job, config=job.config.model_copy(update={"seed": seed}))
        for seed in range(base.seed, base.seed + seeds)
        for label, job in first.items()
    }


def _check(config: Config, directory: Path) -> None:
    if config.environment and config.environment.address:  # the GPUs may be on the cluster's other machines
        config = config.model_copy(update={"device": "cpu"})
    record = first_record(config, Objects())
    setup = Setup(Store(directory), record, Objects())
    setup.check()
    if reason := stop_reason(config, record, setup.space):
        raise InputError(f"It would stop before its first round. {reason}")


def _run(jobs: Sequence[Job], base: Config, workers: int | None) -> Generator[Outcome, None, None]:
    assert base.environment is not None
    if jobs and base.environment.host == "ray":
        with closing(Cluster(base.environment.address, cpus=workers)) as cluster:
            cluster.send("run_jobs", [pack(job) for job in jobs], base.device != "cpu")
            yield from cluster.receive(len(jobs))
        return
    for index, job in enumerate(jobs):
        try:
            with explaining_memory(), refusing_exit():
                history = job()
        except (InputError, OutOfMemory) as error:
            yield index, None, str(error)
        except Exception as error:
            yield index, None, f"{type(error).__name__}: {error}"
        else:
            yield index, history, None
