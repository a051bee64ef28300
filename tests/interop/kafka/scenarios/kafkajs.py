"""KafkaJS, with the codecs that it has without further packages."""

from harness.round_trip import Program, round_trip
from harness.world import HOME


def run(world):
    round_trip(world, Program(world, "node", HOME / "node/client.js"), ["none", "gzip"])
