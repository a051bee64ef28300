"""TransactionalMessageCopier with random aborts, while each node is killed, and then the copier."""

from harness.checks import same, until
from harness.java import TOOLS, java
from harness.traffic import Reader

RECORDS = 20_000


def run(world):
    cluster = world.cluster
    cluster.create_topic("in", 1)
    cluster.create_topic("out", 1)
    values = [str(number) for number in range(RECORDS)]
    cluster.logmill("produce", "in", input="\n".join(values))

    def copier(transaction_size):
        return world.spawn("copier", java(
            TOOLS + "TransactionalMessageCopier", "--broker-list", cluster.brokers, "--input-topic", "in",
            "--input-partition", 0, "--output-topic", "out", "--consumer-group", "copiers", "--transactional-id", "copier",
            "--transaction-size", transaction_size, "--enable-random-aborts"))

    # Tiny transactions keep it busy through the faults, and large ones then finish quickly.
    slow = copier(2)
    committed = Reader(world, cluster.brokers, "out", 1)
    cluster.kill_each_in_turn(committed.count, 20, [slow])
    slow.check_running()
    slow.kill()
    same("the second copier's status", copier(1000).wait(), 0)

    until("the copies are read", lambda: committed.count() >= RECORDS)
    same("what librdkafka reads", [message.value().decode() for message in committed.messages], values)
    same("what Logmill's consumer reads", [record["value"] for record in cluster.read("out")], values)
    same("the group's offset", cluster.group_offsets("copiers"), {0: RECORDS})
    everything = Reader(world, cluster.brokers, "out", 1, "read_uncommitted")
    until("aborted records show at read_uncommitted", lambda: everything.count() > RECORDS)
