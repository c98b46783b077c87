"""The side process of `ui`: MLflow's command line, which ends with all that it started once its input closes."""

import gc
import os
import runpy
import threading
from typing import BinaryIO

from biols.processes import RARE_COLLECTION, kill_descendants, take_pipes


def main() -> None:
    gc.set_threshold(RARE_COLLECTION)
    requests, _ = take_pipes()
    threading.Thread(target=_end_after, args=(requests,), daemon=True).start()
    try:
        runpy.run_module("mlflow", run_name="__main__")
    finally:
        kill_descendants()


def _end_after(requests: BinaryIO) -> None:
    os.read(requests.fileno(), 1)  # a buffered read would hold a lock that Python needs in order to exit
    kill_descendants()
    os._exit(0)


if __name__ == "__main__":
    main()
