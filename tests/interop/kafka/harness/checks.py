"""Comparing and waiting."""

import time

# Seconds. Only a failing scenario waits this long.
PATIENCE = 120


def same(what, actual, expected):
    if actual == expected:
        return
    if isinstance(actual, dict) and isinstance(expected, dict):
        for key in {**expected, **actual}:
            same(f"{what}[{key!r}]", actual.get(key, "(missing)"), expected.get(key, "(missing)"))
    if isinstance(actual, list) and isinstance(expected, list):
        for index, (got, wanted) in enumerate(zip(actual, expected)):
            same(f"{what}[{index} of {len(actual)}, expecting {len(expected)}]", got, wanted)
        raise AssertionError(f"{what}: {len(actual)} items instead of {len(expected)}")
    raise AssertionError(f"{what}: got {actual!r:.2000}, expected {expected!r:.2000}")


def contains(text, *parts):
    for part in parts:
        assert part in text, f"{part!r} is missing from:\n{text}"


def until(what, probe, watching=()):
    """Gives the first true value of `probe`. The end of a watched process is a failure."""
    deadline = time.monotonic() + PATIENCE
    while not (value := probe()):
        for process in watching:
            process.check_running()
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)
    return value


def grows(what, measure, by=1, watching=()):
    goal = measure() + by
    until(f"{what} grows by {by}", lambda: measure() >= goal, watching)
