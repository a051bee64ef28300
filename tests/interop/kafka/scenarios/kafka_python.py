"""kafka-python, with the codecs that it has without further packages."""

import sys

from harness.round_trip import Program, round_trip
from harness.world import CLIENTS


def run(world):
    round_trip(world, Program(world, sys.executable, CLIENTS / "python/pure_python.py"), ["none", "gzip"])
