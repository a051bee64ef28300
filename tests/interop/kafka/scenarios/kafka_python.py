"""kafka-python, with the codecs that it has without further packages."""

import sys

from harness.round_trip import Program, round_trip
from harness.world import CLIENTS


def run(world):
    client = Program(world, sys.executable, CLIENTS / "python/pure_python.py")
    # While it looks for its coordinator, a consumer raises KafkaConnectionError if it picks a dead broker twice.
    round_trip(world, client, ["none", "gzip"], bears_listed_dead_node=False)
