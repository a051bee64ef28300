"""`logmill mirror` copies from a real Kafka, through kills of itself and of a node, and a change of leaders."""

import json
import time

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import NewPartitions, NewTopic

from harness.checks import PATIENCE, grows, same, until
from harness.java import Kafka
from harness.round_trip import CODECS
from harness.traffic import QUIET, Feeder, Reader, read_to_end

AN_HOUR_AGO = int(time.time() - 3600) * 1000
HEADERS = [("twice", b"1"), ("twice", b"2"), ("null", None), ("empty", b"")]


def run(world):
    kafka, cluster = Kafka(world), world.cluster
    create(kafka, NewTopic("orders", 2, 2, config={"retention.ms": "123456789"}), NewTopic("live", 4, 2),
           NewTopic("bulk", 1, 2, config={"message.timestamp.type": "LogAppendTime"}),
           NewTopic("profiles", 1, 2, config={"cleanup.policy": "compact", "segment.ms": "60000",
                                              "min.cleanable.dirty.ratio": "0.01"}))
    still_open = write_orders(kafka)
    write_bulk(kafka)
    write_profiles(world, kafka)
    groups = {"first": ("orders", 0), "inside-aborted": ("orders", 107), "after-aborted": ("orders", 114),
              "in-a-hole": ("profiles", 40), "finished": ("profiles", 151), "deep": ("bulk", 2345)}
    for group, (topic, offset) in groups.items():
        commit(kafka, group, topic, offset)

    command = ["mirror", "--from", kafka.brokers]
    same("the first run", cluster.json(*command, "--to-end"),
         {"topics": {"bulk": 3000, "live": 0, "orders": 220, "profiles": 101}, "groups": sorted(groups)})
    still_open.commit_transaction(PATIENCE)
    same("a setting", cluster.json("topic", "describe", "orders")["config"]["retention.ms"], "123456789")
    same("the policy", cluster.json("topic", "describe", "profiles")["config"]["cleanup.policy"], "compact")

    follow_through_faults(world, kafka, command)

    # This position lies in records that an earlier run copied.
    groups["late"] = ("live", 7)
    commit(kafka, "late", "live", 7)
    cluster.logmill(*command, "--to-end")
    topics = ["bulk", "later", "live", "orders", "profiles"]
    originals, copies = ({topic: read_to_end(it.brokers, topic) for topic in topics} for it in [kafka, cluster])
    for topic in topics:
        same(topic, contents(copies[topic]), contents(originals[topic]))
    for group, (topic, offset) in groups.items():
        same(f"what is left for group {group}", left(copies[topic], cluster.group_offsets(group)[0]),
             left(originals[topic], offset))


def follow_through_faults(world, kafka, command):
    cluster = world.cluster
    feeder = Feeder(world, kafka.brokers, "live")
    copies = Reader(world, cluster.brokers, "live", 4)
    for _ in range(3):
        mirror = world.spawn("mirror", cluster.command(*command))
        grows("the copy", copies.count, 50, [mirror])
        mirror.kill()

    mirror = world.spawn("mirror", cluster.command(*command, "--json"))
    cluster.kill_each_in_turn(copies.count, 50, [mirror, feeder])
    leaders = {it.leader for it in kafka.admin.list_topics("live", PATIENCE).topics["live"].partitions.values()}
    same("the leaders before one stops", leaders, {1, 2})
    kafka.stop_second()
    sent = len(feeder.stop())
    until("the copy has caught up", lambda: copies.count() >= sent, [mirror])
    same("the live values", sorted(int(it.value()) for it in copies.messages), list(range(sent)))

    create(kafka, NewTopic("later", 1, 1))
    kafka.admin.create_partitions([NewPartitions("later", 2)])["later"].result(PATIENCE)
    write(kafka, {}, [{"topic": "later", "partition": 1, "value": "new"}])
    until("a new topic is found", lambda: "later" in [it["name"] for it in cluster.json("topic", "list")], [mirror])
    until("its record is copied", lambda: cluster.read("later"), [mirror])
    same("the status after SIGTERM", mirror.stop(), 0)
    same("the new topic in its summary", json.loads(mirror.lines()[-1])["topics"]["later"], 1)


def create(kafka, *topics):
    for outcome in kafka.admin.create_topics(list(topics)).values():
        outcome.result(PATIENCE)


def write(kafka, settings, records, producer=None):
    producer = producer or Producer({"bootstrap.servers": kafka.brokers, "enable.idempotence": True, **settings, **QUIET})
    outcomes = []
    for record in records:
        producer.produce(**record, on_delivery=lambda error, _: outcomes.append(error))
    producer.flush(PATIENCE)
    same("the deliveries", outcomes, [None] * len(records))


def write_orders(kafka):
    """Gives each partition 100 records in all codecs, and then transactions of 5, of which the last stays open."""
    def orders(label, count):
        return [{"topic": "orders", "partition": partition, "key": [None, b"", b"\xff\x00", label][index % 4],
                 "value": [None, b"", f"{label} {partition} {index} " * 30][min(index, 2)], "headers": HEADERS,
                 "timestamp": AN_HOUR_AGO - index} for partition in range(2) for index in range(count)]

    for codec in CODECS:
        write(kafka, {"compression.type": codec}, orders(codec, 20))
    producer = Producer({"bootstrap.servers": kafka.brokers, "transactional.id": "orders",
                         "transaction.timeout.ms": 900_000, **QUIET})
    producer.init_transactions(PATIENCE)
    for label, end in [("committed", producer.commit_transaction), ("aborted", producer.abort_transaction),
                       ("again", producer.commit_transaction), ("open", lambda _: None)]:
        producer.begin_transaction()
        write(kafka, {}, orders(label, 5), producer)
        end(PATIENCE)
    return producer


def write_bulk(kafka):
    """More than one fetch brings, so that Kafka cuts a batch short."""
    write(kafka, {}, [{"topic": "bulk", "key": str(index), "value": f"{index:04}" * 500} for index in range(3000)])


def write_profiles(world, kafka):
    """Leaves holes at the even offsets below 100. The last record starts a segment, so the first is compacted."""
    def profile(key, value, late=0):
        return {"topic": "profiles", "key": str(key), "value": value, "timestamp": AN_HOUR_AGO + late}

    write(kafka, {}, [profile(key, "old") for key in range(100)] + [profile(key, "new") for key in range(0, 100, 2)])
    write(kafka, {}, [profile("last", "old", late=600_000)])
    until("both replicas are compacted", lambda: all(
        "profiles 0 150" in checkpoint.read_text()
        for checkpoint in [world.directory / f"kafka-{id}/cleaner-offset-checkpoint" for id in kafka.nodes]))


def commit(kafka, group, topic, offset):
    consumer = Consumer({"bootstrap.servers": kafka.brokers, "group.id": group, **QUIET})
    consumer.commit(offsets=[TopicPartition(topic, 0, offset)], asynchronous=False)
    consumer.close()


def contents(messages):
    return [(it.partition(), it.timestamp()[1], it.key(), it.value(), it.headers()) for it in messages]


def left(messages, offset):
    return contents(it for it in messages if it.partition() == 0 and it.offset() >= offset)
