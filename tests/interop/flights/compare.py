"""Runs jobs over a year of flights on three nodes, kills each node, and compares the results with DuckDB's."""

import json
import signal
import sys
import tempfile
import time
import traceback

from data import FLIGHTS, Data
from harness.checks import same, until
from harness.world import World

JOBS = ["windows", "joins"]
# They differ, so that the planner has to repartition.
PARTITIONS = {"flights": 3, "planes": 2, "airlines": 1, "weather": 3}
# The manufacturer of the planes that are wrong at first.
NOBODY = "NOBODY"


class Scenario:
    def __init__(self, world, data):
        self.cluster, self.data = world.start_cluster("node", 3), data
        for topic, partitions in PARTITIONS.items():
            self.cluster.create_topic(topic, partitions)

    def submit(self):
        for job in JOBS:
            self.cluster.logmill("job", "submit", job, "--native", f"flight-{job}")

    def send_flights(self, lines):
        self.cluster.logmill("produce", "flights", "--format", "jsonl", "--key-field", "id",
                             "--timestamp-field", "planned", input="".join(lines))

    def send_rows(self, topic, lines):
        self.cluster.logmill("produce", topic, "--key-separator", "=", "--null-value", "NULL", input="".join(lines))

    def send_tables(self):
        for topic, lines in self.data.tables().items():
            self.send_rows(topic, lines)

    def end_the_year(self):
        """Deleting flights that never were changes nothing, but moves each partition's clock to the present."""
        self.send_rows("flights", [f"none-{number}=NULL\n" for number in range(50)])

    def describe(self, job):
        description = self.cluster.json("job", "describe", job)
        same(f"the error of {job}", description["error"], None)
        return description

    def tasks(self, job):
        return [task for stage in self.describe(job)["stages"] for task in stage["tasks"]]

    def read_so_far(self):
        """The flights that the job which is further on has read."""
        return max(sum(input["offset"] or 0 for task in self.tasks(job) for input in task["inputs"]
                       if input["topic"] == "flights") for job in JOBS)

    def kill(self, node):
        """kill -9, while there is work to do."""
        assert any(self.describe(job)["lag"] for job in JOBS), f"the jobs finished before node {node} was killed"
        self.cluster.kill(node)
        self.cluster.await_failover()

    def finish(self, job):
        """Waits for as long as the job gets on, however slow the machine is."""
        def processed():
            return sum(task["processed_records"] for task in self.tasks(job))

        waiter = self.cluster.world.spawn(f"wait-{job}", self.cluster.command("job", "wait", job, timeout=1800))
        while waiter.popen.poll() is None:
            before = processed()
            time.sleep(1)
            until(f"{job} gets on", lambda: waiter.popen.poll() is not None or processed() != before)
        same(f"the status of job wait {job}", waiter.wait(), 0)
        same(f"late and bad records in {job}", sum(it["late_records"] + it["bad_records"] for it in self.tasks(job)), 0)

    def check(self):
        for job in JOBS:
            self.finish(job)
        for topic, expected in self.data.windows().items():
            # As lists, so that a final result which is sent twice shows.
            results = sorted((it["key"], it["value"]) for it in self.cluster.read(topic, "--value-format", "i64"))
            same(topic, results, expected)
            print(f"     {topic}: {len(results)} final results", flush=True)
        joins = self.data.joins()
        for table, expected in joins.items():
            rows = map(json.loads, self.cluster.logmill("table", "scan", table, "--json").splitlines())
            same(table, latest_values(rows), expected)
            print(f"     {table}: {len(expected)} rows", flush=True)
        same("the topic fleets", latest_values(self.cluster.read("fleets")), joins["joins/fleets"])


def latest_values(records):
    """As in Kafka Streams, a group whose rows have all left stays, with a sum of 0. DuckDB has no such group."""
    latest = {record["key"]: record["value"] for record in records}
    return {key: value for key, value in latest.items()
            if not (key.endswith(f"/{NOBODY}") and value.startswith("0 with "))}


def loaded_before(scenario):
    scenario.send_tables()
    scenario.send_flights(scenario.data.flights())
    scenario.end_the_year()
    scenario.submit()
    for node in [1, 2, 3]:
        until("the jobs have read more flights", lambda: scenario.read_so_far() >= node * FLIGHTS // 10)
        scenario.kill(node)
        scenario.cluster.restart(node)


def loaded_while_running(scenario):
    """The tables come after many flights that refer to them, and replace or delete rows that were wrong."""
    flights, part = scenario.data.flights(), FLIGHTS // 8
    unknown = scenario.data.unknown_planes()
    known = [line.split("=")[0] for line in scenario.data.tables()["planes"]]
    scenario.submit()
    scenario.send_rows("planes", [f'{it}={{"manufacturer":"{NOBODY}","seats":1}}\n' for it in unknown + known[::3]])
    for node, lines in [(1, flights[:part]), (2, flights[part:4 * part]), (3, flights[4 * part:])]:
        scenario.send_flights(lines[:len(lines) // 2])
        scenario.kill(node)
        scenario.send_flights(lines[len(lines) // 2:])
        if node == 1:
            until("flights have met the wrong planes", lambda: scenario.cluster.logmill("table", "scan", "joins/seats"))
            scenario.send_rows("planes", [f"{tailnum}=NULL\n" for tailnum in unknown])
            scenario.send_tables()
        scenario.cluster.restart(node)
    scenario.end_the_year()


def passes(load, data):
    began = time.monotonic()
    with World(load.__name__) as world:
        try:
            scenario = Scenario(world, data)
            load(scenario)
            scenario.check()
            world.check_nodes()
        except Exception:
            print(f"FAIL {load.__name__}\n{traceback.format_exc()}{world.keep_logs()}", flush=True)
            return False
    print(f"ok   {load.__name__} ({time.monotonic() - began:.0f} s)", flush=True)
    return True


def main(names):
    known = {load.__name__: load for load in [loaded_before, loaded_while_running]}
    if unknown := [name for name in names if name not in known]:
        print(f"no scenario is called {unknown[0]}; there are: {' '.join(known)}", file=sys.stderr)
        return 2
    # Leaving by an exception ends every process that a scenario has started.
    for stop in [signal.SIGTERM, signal.SIGHUP]:
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory() as directory:
        data = Data(directory)
    results = [passes(known[name], data) for name in names or known]
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
