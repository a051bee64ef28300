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
        producer.send_offsets_to_transaction([TopicPartition("out", 0, offset)], group.consumer_group_metadata())
        producer.flush()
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
    write(second, "last", 4).commit_transaction(PATIENCE)
    same("the offset after a commit", committed(), 4)

    for isolation, expected in [("read_committed", [b"kept", b"last"]),
                                ("read_uncommitted", [b"kept", b"aborted", b"fenced", b"last"])]:
        reader = Reader(world, cluster.brokers, "out", 1, isolation)
        until("the records are read", lambda: reader.count() >= len(expected))
        same(isolation, [message.value() for message in reader.messages], expected)
