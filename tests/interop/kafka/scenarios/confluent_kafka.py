"""The current librdkafka, with the cooperative assignor."""

import sys

from harness.round_trip import Program, round_trip
from harness.world import CLIENTS


def run(world):
    round_trip(world, Program(world, sys.executable, CLIENTS / "python/confluent.py"))
