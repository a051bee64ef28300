"""The Go client sarama."""

from harness.round_trip import Program, round_trip
from harness.world import HOME


def run(world):
    round_trip(world, Program(world, HOME / "go-clients", "sarama"))
