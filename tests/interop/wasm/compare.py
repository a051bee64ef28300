"""Runs each example natively and as WebAssembly on one cluster, through a kill, and compares the results."""

import collections
import json
import pathlib
import random
import socket
import subprocess
import sys
import tempfile
import time
import traceback

BINARY, MODULES = sys.argv[1], pathlib.Path(sys.argv[2])
EXAMPLES = MODULES / "logmill_examples.wasm"
KINDS = ("native", "wasm")
PATIENCE = 180
MINUTE = 60_000


def free_addresses(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    addresses = [f"127.0.0.1:{held.getsockname()[1]}" for held in sockets]
    for held in sockets:
        held.close()
    return addresses


class Cluster:
    def __init__(self, folder):
        addresses = free_addresses(6)
        self.folder, self.clients, self.peers, self.nodes = folder, addresses[:3], addresses[3:], {}
        for node in (1, 2, 3):
            self.start(node)

    def start(self, node):
        peers = ",".join(f"{at + 1}={peer}" for at, peer in enumerate(self.peers))
        command = [BINARY, "serve", f"--node-id={node}", f"--data-dir={self.folder}/{node}", f"--peers={peers}"]
        command += [f"--listen={self.clients[node - 1]}", f"--peer-listen={self.peers[node - 1]}"]
        command += ["--kafka-listen=127.0.0.1:0", "--stop-with-stdin", "--log-level=error"]
        self.nodes[node] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)

    def kill(self, node):
        self.nodes[node].kill()
        self.nodes.pop(node).wait()

    def run(self, *arguments, stdin=None):
        command = [BINARY, *map(str, arguments), f"--broker={','.join(self.clients)}", f"--timeout={PATIENCE}"]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=2 * PATIENCE)
        assert done.returncode == 0, f"{arguments}: {done.stderr}"
        return done.stdout

    def produce(self, topic, records):
        lines = "".join(f"{key}|{json.dumps(value)}\n" for key, value in records)
        for kind in KINDS:
            self.run("produce", f"{kind}-{topic}", "--key-separator=|", "--null-value=null", stdin=lines)

    def table(self, name):
        rows = map(json.loads, self.run("table", "scan", name, "--json").splitlines())
        return {row["key"]: row["value"] for row in rows}

    def records(self, topic):
        rows = map(json.loads, self.run("consume", topic, "--from-beginning", "--to-end", "--json").splitlines())
        return sorted((row["key"], row["value"]) for row in rows)

    def submit(self, example, inputs, *params):
        for kind, code in zip(KINDS, (["--native", example], ["--wasm", EXAMPLES, f"--param=example={example}"])):
            for topic in inputs:
                self.run("topic", "create", f"{kind}-{topic}", "--partitions=2")
            own = [f"--param={param.format(kind=kind)}" for param in params or ["prefix={kind}-"]]
            self.run("job", "submit", f"{kind}-{example}", *code, *own)

    def feed_through_a_kill(self, example, topic, records):
        """Writes half, kills the node of a WebAssembly task, and writes the rest."""
        self.produce(topic, records[: len(records) // 2])
        self.run("job", "wait", f"wasm-{example}")
        description = json.loads(self.run("job", "describe", f"wasm-{example}", "--json"))
        victim = next(task["node"] for stage in description["stages"] for task in stage["tasks"] if task["node"])
        self.kill(victim)
        self.produce(topic, records[len(records) // 2 :])
        for kind in KINDS:
            self.run("job", "wait", f"{kind}-{example}")
        self.start(victim)
        self.run("cluster", "status", "--wait-healthy")


def word_count(cluster, rng):
    lines = [" ".join(f"w{int(rng.paretovariate(0.5))}" for _ in range(10)) for _ in range(3000)]
    cluster.submit("wordcount", ["lines"], "input={kind}-lines", "output={kind}-counts")
    cluster.feed_through_a_kill("wordcount", "lines", list(enumerate(lines)))
    expected = collections.Counter(" ".join(lines).split())
    for kind in KINDS:
        assert cluster.table(f"{kind}-wordcount/counts") == expected, kind


def new_crate_takes_over_a_native_job(cluster, _):
    cluster.run("topic", "create", "text")
    params = ["--param=input=text", "--param=output=text-counts"]
    cluster.run("job", "submit", "mine", "--native=wordcount", *params)
    for update in (False, True):
        if update:
            cluster.run("job", "update", "mine", "--wasm", MODULES / "my_job.wasm", *params)
        cluster.run("produce", "text", stdin="To be or not to be\n")
        cluster.run("job", "wait", "mine")
    assert cluster.table("mine/counts") == {"to": 4, "be": 4, "or": 2, "not": 2}


def fraud(cluster, rng):
    payments = [
        (f"card{rng.randrange(40)}", {"cents": rng.randrange(10_000), "approved": rng.random() < 0.3, "at": step * 3000})
        for step in range(3000)
    ]
    cluster.submit("fraud", ["payments"])
    cluster.feed_through_a_kill("fraud", "payments", payments)
    alerts = cluster.records("native-fraud-alerts")
    assert len(alerts) > 50, len(alerts)
    assert cluster.records("wasm-fraud-alerts") == alerts
    assert cluster.table("wasm-fraud/alerts") == collections.Counter(card for card, _ in alerts)


def orders(cluster, rng):
    customers = [(f"c{rng.randrange(30)}", {"region": f"r{rng.randrange(4)}"}) for _ in range(100)]
    changes = [
        (f"o{rng.randrange(1500)}", {"customer": f"c{rng.randrange(35)}", "cents": rng.randrange(1, 999)} if rng.random() < 0.9 else None)
        for _ in range(3000)
    ]
    cluster.submit("orders", ["customers", "orders"])
    cluster.produce("customers", customers[:50])
    cluster.feed_through_a_kill("orders", "orders", changes)
    cluster.produce("customers", customers[50:])
    regions, expected = dict(customers), collections.Counter()
    for order in dict(changes).values():
        if order and order["customer"] in regions:
            expected[regions[order["customer"]]["region"]] += order["cents"]
    for kind in KINDS:
        cluster.run("job", "wait", f"{kind}-orders")
        assert cluster.table(f"{kind}-orders/revenue") == expected, kind


def sensors(cluster, rng):
    """Windows and timers. Each sensor reports for two hours, and half of them then stop."""
    readings = [
        (f"s{sensor}", {"celsius": rng.randrange(40), "at": minute * MINUTE})
        for minute in range(0, 200, 10)
        for sensor in range(20)
        if minute < 120 or sensor % 2
    ]
    cluster.submit("sensors", ["readings"])
    cluster.produce("readings", readings)
    hours = collections.defaultdict(list)
    for sensor, reading in readings:
        hours[sensor, reading["at"] // (60 * MINUTE)].append(reading["celsius"])
    closed = {key: (min(all), max(all), sum(all) / len(all)) for key, all in hours.items() if key[1] < 3}
    for kind in KINDS:
        cluster.run("job", "wait", f"{kind}-sensors")
        found = [(sensor, json.loads(hour)) for sensor, hour in cluster.records(f"{kind}-hourly")]
        assert len(found) == len(closed), kind
        assert {(s, h["start"] // (60 * MINUTE)): (h["min"], h["max"], h["avg"]) for s, h in found} == closed, kind
        assert [s for s, _ in cluster.records(f"{kind}-sensor-alerts")] == sorted(f"s{n}" for n in range(0, 20, 2)), kind


def main():
    checks, failed = [word_count, new_crate_takes_over_a_native_job, fraud, orders, sensors], 0
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(folder)
        try:
            cluster.run("cluster", "status", "--wait-healthy")
            for check in checks:
                began = time.monotonic()
                try:
                    check(cluster, random.Random(1))
                    print(f"ok      {check.__name__} ({time.monotonic() - began:.0f} s)", flush=True)
                except Exception:
                    failed += 1
                    print(f"FAILED  {check.__name__}\n{traceback.format_exc()}", flush=True)
        finally:
            for node in list(cluster.nodes):
                cluster.kill(node)
    print(f"{len(checks) - failed} passed, {failed} failed")
    return 1 if failed else 0


sys.exit(main())
