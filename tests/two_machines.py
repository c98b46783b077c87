"""A Ray cluster of two local nodes, each with one CPU and one logical GPU; see the fixture of this name.

Run as a script, it prints its address and serves until its input closes. The node "doomed" is killed once a task on
it has called `check_in`.
"""

import os
import select
import sys
import time
from pathlib import Path
from unittest import mock

import ray
from ray._private.node import Node
from ray.cluster_utils import Cluster

CHECK_INS, LOST = Path.home() / "check-ins", Path.home() / "lost"
SIZE = {"num_cpus": 1, "num_gpus": 1, "object_store_memory": 2**27, "resources": {"TPU": 0}}


def check_in():
    """Note this task's machine and share of a GPU, and hold the task until the doomed machine is lost."""
    assert ray.is_initialized()
    with CHECK_INS.open("a") as file:
        print(os.environ["MACHINE"], ray.get_runtime_context().get_assigned_resources()["GPU"], file=file)
    deadline = time.monotonic() + 120
    while not LOST.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    if os.environ["MACHINE"] == "doomed":
        os._exit(1)  # a worker outlives its node for a moment, in which a quick task could still answer


def serve():
    with mock.patch.object(Node, "start_api_server"), mock.patch.object(Node, "start_monitor"):  # as the driver does
        cluster = Cluster()
        os.environ["MACHINE"] = "head"
        cluster.add_node(include_dashboard=False, **SIZE)
        os.environ["MACHINE"] = "doomed"
        doomed = cluster.add_node(**SIZE)
    print(cluster.address, flush=True)
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        if not LOST.exists() and CHECK_INS.exists() and "doomed" in CHECK_INS.read_text():
            cluster.remove_node(doomed, allow_graceful=False)
            LOST.touch()
    cluster.shutdown()


if __name__ == "__main__":
    if os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") != "0":
        sys.exit("Start this through the two_machines fixture, which keeps Ray on loopback.")
    serve()
