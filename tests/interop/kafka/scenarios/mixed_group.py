"""A native consumer shares a group with Java's and with librdkafka's, each taking a turn as the leader."""

import json

from harness.checks import same, until
from harness.java import TOOLS, java


def run(world):
    cluster = world.cluster

    def native(name):
        process = world.spawn(f"{name}-native", cluster.command("consume", name, "--group", name, "--from-beginning"))
        return process, process.lines

    def from_java(name):
        process = world.spawn(f"{name}-java", java(
            TOOLS + "VerifiableConsumer", "--bootstrap-server", cluster.brokers, "--topic", name, "--group-id", name,
            "--verbose", "--assignment-strategy", "org.apache.kafka.clients.consumer.CooperativeStickyAssignor"))
        events = lambda: map(json.loads, process.lines())
        return process, lambda: [event["value"] for event in events() if event["name"] == "record_data"]

    def from_librdkafka(name):
        process = world.spawn(f"{name}-kcat", [
            "kcat", "-b", cluster.brokers, "-u", "-X", "partition.assignment.strategy=cooperative-sticky",
            "-X", "auto.offset.reset=earliest", "-X", "heartbeat.interval.ms=300", "-G", name, name])
        return process, process.lines

    # The first to join leads the group.
    share(cluster, "native-leads", [native, from_java, from_librdkafka])
    share(cluster, "java-leads", [from_java, native])
    share(cluster, "librdkafka-leads", [from_librdkafka, native])


def share(cluster, name, starters):
    cluster.create_topic(name, 6)
    processes, readers = [], []

    def shares():
        if name not in json.dumps(cluster.json("group", "list")):
            return []
        return [len(member["partitions"]) for member in cluster.json("group", "describe", name)["members"]]

    for count, start in enumerate(starters, 1):
        process, read = start(name)
        processes.append(process)
        readers.append(read)
        until(f"{count} members share {name}", lambda: shares() == [6 // count] * count, processes)

    values = [str(number) for number in range(60)]
    cluster.logmill("produce", name, "--key-separator", ":", input="".join(f"{it}:{it}\n" for it in values))
    until("every record is read", lambda: sum(len(read()) for read in readers) >= len(values), processes)
    same("what the members read", sorted(value for read in readers for value in read()), sorted(values))
    assert all(read() for read in readers), "a member read nothing"
    for process in processes:
        process.kill()
