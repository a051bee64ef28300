"""VerifiableProducer and two VerifiableConsumers, while each node in turn is killed."""

import json

from harness.checks import same, until
from harness.java import TOOLS, java


def events(process, name):
    return [event for event in map(json.loads, process.lines()) if event["name"] == name]


def places(found):
    return sorted((event["partition"], event["offset"], event["value"]) for event in found)


def run(world):
    cluster = world.cluster
    cluster.create_topic("numbers", 4)
    common = ["--bootstrap-server", cluster.brokers, "--topic", "numbers"]
    member = [*common, "--group-id", "checkers", "--verbose",
              "--assignment-strategy", "org.apache.kafka.clients.consumer.CooperativeStickyAssignor"]
    consumers = [
        world.spawn("dynamic", java(TOOLS + "VerifiableConsumer", *member)),
        world.spawn("static", java(TOOLS + "VerifiableConsumer", *member, "--group-instance-id", "static")),
    ]

    def shares():
        if not cluster.json("group", "list"):
            return []
        return [len(it["partitions"]) for it in cluster.json("group", "describe", "checkers")["members"]]

    def consumed():
        return [event for consumer in consumers for event in events(consumer, "record_data")]

    until("the members have two partitions each", lambda: shares() == [2, 2], consumers)
    generation = cluster.json("group", "describe", "checkers")["generation"]

    # The tool turns the client's retries off.
    retries = world.write_properties("producer", {"retries": 2**31 - 1, "enable.idempotence": "true"})
    producer = world.spawn("producer", java(TOOLS + "VerifiableProducer", *common, "--throughput", 50,
                                            "--repeating-keys", 16, "--command-config", retries))
    cluster.kill_each_in_turn(lambda: len(consumed()), 20, [producer, *consumers])
    producer.stop()
    # The client itself refuses a send that meets its shutdown.
    same("failed sends", [it for it in events(producer, "producer_send_error") if "closed" not in it["message"]], [])
    acknowledged = places(events(producer, "producer_send_success"))
    same("the log", places(cluster.read("numbers")), acknowledged)

    until("everything is committed", lambda: cluster.group_offsets("checkers") == cluster.ends("numbers"), consumers)
    same("what the group read", places(consumed()), acknowledged)
    same("the generation, which a coordinator's death leaves alone",
         cluster.json("group", "describe", "checkers")["generation"], generation)
