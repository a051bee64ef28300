"""Runs the scenarios that are named, or all of them, each against a cluster of its own."""

import importlib
import signal
import sys
import time
import traceback
from pathlib import Path

from .world import World


def passes(name):
    began = time.monotonic()
    with World(name) as world:
        try:
            scenario = importlib.import_module(f"scenarios.{name}")
            flags = scenario.cluster_flags(world) if hasattr(scenario, "cluster_flags") else {}
            world.cluster = world.start_cluster("node", 3, **flags)
            scenario.run(world)
            world.check_nodes()
        except Exception:
            print(f"FAIL {name}\n{traceback.format_exc()}{world.keep_logs()}", flush=True)
            return False
    print(f"ok   {name} ({time.monotonic() - began:.0f} s)", flush=True)
    return True


def main(names):
    known = sorted(path.stem for path in (Path(__file__).parent.parent / "scenarios").glob("*.py"))
    if unknown := [name for name in names if name not in known]:
        print(f"no scenario is called {unknown[0]}; there are: {' '.join(known)}", file=sys.stderr)
        return 2
    # Leaving by an exception ends every process that a scenario has started.
    for stop in [signal.SIGTERM, signal.SIGHUP]:
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    results = [passes(name) for name in names or known]
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


sys.exit(main(sys.argv[1:]))
