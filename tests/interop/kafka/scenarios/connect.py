"""Kafka Connect in distributed mode moves a file through a topic, exactly once, and resumes after a restart."""

import json
from http.client import HTTPConnection

from harness.checks import PATIENCE, same, until
from harness.java import java

STRINGS = "org.apache.kafka.connect.storage.StringConverter"


def run(world):
    cluster, rest = world.cluster, world.address()
    cluster.create_topic("lines", 1)
    source, sink = world.directory / "source.txt", world.directory / "sink.txt"
    settings = world.write_properties("worker", {
        "bootstrap.servers": cluster.brokers,
        "group.id": "connect",
        "listeners": f"http://{rest}",
        "config.storage.topic": "connect-configs",
        "offset.storage.topic": "connect-offsets",
        "status.storage.topic": "connect-status",
        "key.converter": STRINGS,
        "value.converter": STRINGS,
        "exactly.once.source.support": "enabled",
        "consumer.isolation.level": "read_committed",
        "offset.flush.interval.ms": 500,
        "scheduled.rebalance.max.delay.ms": 0,
        "plugin.discovery": "service_load",
    })

    def call(method, path, body=None):
        connection = HTTPConnection(rest, timeout=PATIENCE)
        try:
            connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
            return connection.getresponse().status
        except OSError:
            return None
        finally:
            connection.close()

    def start_worker():
        worker = world.spawn("connect", java("org.apache.kafka.connect.cli.ConnectDistributed", settings))
        until("the worker is healthy", lambda: call("GET", "/health") == 200, [worker])
        return worker

    def append(numbers):
        with source.open("a") as file:
            file.writelines(f"line {number}\n" for number in numbers)

    def await_copy(worker):
        until("the sink has as much as the source", lambda: sink.stat().st_size >= source.stat().st_size, [worker])
        same("the sink's lines", sink.read_text().splitlines(), source.read_text().splitlines())

    append(range(500))
    sink.touch()
    worker = start_worker()
    for name, connector in {
        "source": {"connector.class": "FileStreamSource", "file": str(source), "topic": "lines"},
        "sink": {"connector.class": "FileStreamSink", "file": str(sink), "topics": "lines"},
    }.items():
        # Connect answers 409 while it rebalances.
        until(f"the {name} is accepted", lambda: call("PUT", f"/connectors/{name}/config", connector) in (200, 201), [worker])
    await_copy(worker)
    worker.stop()

    # The next worker has only Logmill's topics to learn the connectors and their positions from.
    for id in [1, 2, 3]:
        cluster.kill(id)
    cluster.restart(1, 2, 3)
    append(range(500, 1000))
    await_copy(start_worker())
    same("the topic", [record["value"] for record in cluster.read("lines")], source.read_text().splitlines())
