"""The side process of `tracking`: a JSON request on each line of its input, and a line in reply to each."""

import gc
import json
import os
import queue
import sys
import threading

RARE_COLLECTION = 200_000
"""Allocations between garbage collections. At Python's 700, collecting takes a fifth of a large library's import."""


def main() -> None:
    gc.set_threshold(RARE_COLLECTION)
    requests: queue.Queue[str] = queue.Queue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    replies, sys.stdout = sys.stdout, sys.stderr  # MLflow prints links
    while True:
        problem = ""
        try:
            from biols.agent.mlflow_store import synchronise

            synchronise(**json.loads(requests.get()))
        except ImportError as error:
            problem = f"{error}; set tracking.enabled = false to do without it"
            requests.get()
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
        print(ascii(" ".join(problem.split())[:200])[1:-1], file=replies, flush=True)


def _listen(requests: queue.Queue[str]) -> None:
    for line in sys.stdin:
        requests.put(line)
    os._exit(0)  # the campaign's process has ended, perhaps by SIGKILL


if __name__ == "__main__":
    main()
