"""`logmill mirror` is killed in the middle of a transaction. A Logmill node stands in for Kafka."""

import time

from confluent_kafka import Consumer, TopicPartition

from harness.checks import PATIENCE, same, until
from harness.traffic import QUIET

BACKLOG = 50_000


def run(world):
    source, cluster = world.start_cluster("source", 1), world.cluster
    for side in [source, cluster]:
        side.create_topic("t", 1)
    command = ["mirror", "--from", source.brokers, "--to-end"]
    watcher = Consumer({"bootstrap.servers": cluster.brokers, "group.id": "unused",
                        "isolation.level": "read_uncommitted", **QUIET})
    world.callback(watcher.close)
    values = []

    def end():
        return watcher.get_watermark_offsets(TopicPartition("t", 0), PATIENCE)[1]

    def crash_and_resume():
        """Says whether the kill came before the commit, which it nearly always does."""
        backlog = [str(len(values) + number) for number in range(BACKLOG)]
        values.extend(backlog)
        source.logmill("produce", "t", input="\n".join(backlog))
        before, deadline = end(), time.monotonic() + PATIENCE
        mirror = world.spawn("mirror", cluster.command(*command))
        while end() == before:
            assert time.monotonic() < deadline, "the mirror writes nothing"
        mirror.kill()
        cluster.logmill(*command)
        stored = world.run(["kcat", "-b", cluster.brokers, "-C", "-t", "t", "-e", "-X", "isolation.level=read_uncommitted"])
        return len(stored.split()) > len(values)

    until("a kill leaves aborted records", crash_and_resume)
    same("the copy", cluster.logmill("consume", "t", "--to-end").split(), values)

    source.logmill("group", "reset", "g", "--topic", "t", "--to-offset", len(values) - 7)
    cluster.logmill(*command)
    same("what is left for a group", cluster.logmill("consume", "t", "--group", "g", "--to-end").split(), values[-7:])
