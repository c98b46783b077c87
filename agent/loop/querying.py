"""Running a campaign's experiments on its environment."""

import time
from collections.abc import Callable

from biols.agent.loop.seeds import Stream, derive_seed
from biols.agent.loop.space import check_room
from biols.agent.loop.state import State
from biols.dataset import Dataset
from biols.design import Experiment
from biols.environments import Host


def check_first_row(hosted: Host, state: State, preview: Callable[[], Experiment]) -> None:
    """A plug-in's readout has no declared size, so one row is tried before an experiment of many blocks."""
    record, samples = state.record, state.setup().space.samples
    size = state.setup().readout_size(record)
    if size is None and samples > hosted.environment.block_rows:
        size = hosted.query(preview().values[:1], derive_seed(state.config.seed, Stream.QUERY, 0)).size
    check_room(size, 0 if record.pending else samples, record)


def query(hosted: Host, state: State, experiment: Experiment) -> tuple[Dataset, float]:
    """The experiment's rows, and the seconds that they took."""
    started = time.perf_counter()
    asked = state.record.asked
    earlier = asked[: [known.id for known in asked].index(experiment.id)]
    seed = derive_seed(state.config.seed, Stream.QUERY, len(earlier) + 1)
    start = sum(known.rows for known in earlier)
    if (stock := hosted.environment.stock) is not None:  # a replay counts each condition's rows apart
        asked_before = [
            state.setup().asked_values(state.record, known) for known in earlier if known.targets == experiment.targets
        ]
        start = sum(int((stock.index(values) == stock.index(experiment.values[:1])).sum()) for values in asked_before)
    x = hosted.query(experiment.values, seed, start=start)
    return state.rows(experiment.id, x, header=state.setup().columns), time.perf_counter() - started
