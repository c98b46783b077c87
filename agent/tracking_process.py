"""The side process of `tracking`: a JSON request on each line of its input, and a line in reply to each."""

import gc
import json
import os
import queue
import sys
import threading
from contextlib import suppress

RARE_COLLECTION = 1_000_000
"""Allocations between garbage collections. At Python's 700, collecting takes a fifth of a large library's import."""
NEW_DATABASE = "--new-database"


def main() -> None:
    gc.set_threshold(RARE_COLLECTION)
    requests: queue.Queue[str] = queue.Queue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    replies, sys.stdout = sys.stdout, sys.stderr  # MLflow prints links
    with suppress(Exception):  # a request will meet the same error, and report it
        from biols.agent.mlflow_store import blank_database

        if NEW_DATABASE in sys.argv:
            blank_database()
    while True:
        request, problem = requests.get(), ""
        try:
            from biols.agent.mlflow_store import synchronise

            synchronise(**json.loads(request))
        except ImportError as error:
            problem = f"{error}; set tracking.enabled = false to do without it"
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
        print(ascii(" ".join(problem.split())[:200])[1:-1], file=replies, flush=True)


def _listen(requests: queue.Queue[str]) -> None:
    for line in sys.stdin:
        requests.put(line)
    os._exit(0)  # the campaign's process has ended, perhaps by SIGKILL


if __name__ == "__main__":
    main()
