"""Runs each scenario against a cluster of its own, and counts the comparisons that agree."""

import signal
import sys
import time
import traceback

from harness.world import World

import differential
import flights
from compare import Tally


def main(names):
    # Leaving by an exception ends every process that a scenario has started.
    for stop in [signal.SIGTERM, signal.SIGHUP]:
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    tally = Tally()
    for name in names or ["1", "2", "flights"]:
        began = time.monotonic()
        with World(name) as world:
            try:
                if name == "flights":
                    flights.run(world, tally)
                else:
                    differential.run(world, tally, int(name))
                world.check_nodes()
            except Exception:
                tally.fail(name, f"{traceback.format_exc()}{world.keep_logs()}")
        print(f"ran {name} ({time.monotonic() - began:.0f} s)", flush=True)
    print(f"{tally.passed} passed, {tally.failed} failed")
    return 1 if tally.failed else 0


sys.exit(main(sys.argv[1:]))
