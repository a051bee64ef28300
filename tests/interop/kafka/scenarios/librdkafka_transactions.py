"""librdkafka's transactions, which use the oldest versions of those APIs: commit, abort, offsets and fencing."""

import logging

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from harness.checks import PATIENCE, same, until
from harness.traffic import QUIET, Reader


def run(world):
    cluster = world.cluster
    cluster.create_topic("out", 1)
    settings = {"bootstrap.servers": cluster.brokers, **QUIET}
    group = Consumer({**settings, "group.id": "copiers"})
    world.callback(group.close)

    def started():
        # Being fenced is logged at every log level.
        producer = Producer({**settings, "transactional.id": "copier"}, logger=logging.Logger("", logging.CRITICAL + 1))
        producer.init_transactions(PATIENCE)
        return producer

    def write(producer, value, offset):
        producer.begin_transaction()
        producer.produce("out", value)
        producer.send_offsets_to_transaction([TopicPartition("out", 0, offset)], group.consumer_group_metadata(),
                                             PATIENCE)
        same("unacknowledged records", producer.flush(PATIENCE), 0)
        return producer

    def committed():
        return group.committed([TopicPartition("out", 0)], PATIENCE)[0].offset

    first = started()
    write(first, "kept", 1).commit_transaction(PATIENCE)
    write(first, "aborted", 2).abort_transaction(PATIENCE)
    same("the offset after an abort", committed(), 1)

    write(first, "fenced", 3)
    second = started()
    try:
        first.commit_transaction(PATIENCE)
    except KafkaException as refusal:
        same("the former producer's error", refusal.args[0].name(), "_FENCED")
    else:
        raise AssertionError("a fenced producer committed")
    same("the offset after fencing", committed(), 1)
    write(second, "next", 4).commit_transaction(PATIENCE)
    same("the offset after a commit", committed(), 4)

    # The producer has cached the group's coordinator by now.
    cluster.kill(cluster.json("group", "describe", "copiers")["coordinator"])
    cluster.await_failover()
    write(second, "last", 5).commit_transaction(PATIENCE)
    same("the offset at the next coordinator", committed(), 5)

    for isolation, expected in [("read_committed", [b"kept", b"next", b"last"]),
                                ("read_uncommitted", [b"kept", b"aborted", b"fenced", b"next", b"last"])]:
        reader = Reader(world, cluster.brokers, "out", 1, isolation)
        until("the records are read", lambda: reader.count() >= len(expected))
        same(isolation, [message.value() for message in reader.messages], expected)
