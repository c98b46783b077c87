"""The side process of `tracking`: a JSON request on each line of its input, and a JSON line in reply to each."""

import gc
import json
import os
import queue
import sys
import threading
from contextlib import suppress
from typing import BinaryIO

from biols.processes import RARE_COLLECTION, take_pipes

NEW_DATABASE = "--new-database"
LONGEST_PROBLEM = 300


def main() -> None:
    gc.set_threshold(RARE_COLLECTION)
    requests, replies = take_pipes()
    inbox: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    with suppress(Exception):  # a request will meet the same error, and report it
        from biols.agent.tracking.database import blank_database

        if NEW_DATABASE in sys.argv:
            blank_database()
    while True:
        request, problem = inbox.get(), ""
        notes: list[str] = []
        try:
            from biols.agent.tracking.runs import synchronise

            synchronise(**json.loads(request), note=notes.append)
        except ImportError as error:
            problem = f"{error}; set tracking.enabled = false to do without it"
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
        reply = {"problem": " ".join(problem.split())[:LONGEST_PROBLEM], "notes": notes}
        replies.write(f"{json.dumps(reply)}\n".encode())
        replies.flush()


def _listen(requests: BinaryIO, inbox: queue.Queue[bytes]) -> None:
    for line in requests:
        inbox.put(line)
    os._exit(0)  # the campaign's process has ended, perhaps by SIGKILL


if __name__ == "__main__":
    main()
