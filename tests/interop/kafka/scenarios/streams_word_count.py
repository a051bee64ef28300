"""Kafka Streams with exactly_once_v2, while each node is killed, and then the application with its state."""

from collections import Counter

from harness.checks import grows, same, until
from harness.java import java
from harness.traffic import Feeder, Reader, line_of_words


def run(world):
    cluster = world.cluster
    cluster.create_topic("lines", 2)
    cluster.create_topic("counts", 2)
    application = world.spawn("streams", java("WordCount", cluster.brokers, "state"))
    feeder = Feeder(world, cluster.brokers, "lines", line_of_words)
    output = Reader(world, cluster.brokers, "counts", 2)
    cluster.kill_each_in_turn(output.count, 100, [application, feeder])

    grows("the output", output.count, 100, [application])
    application.kill()
    grows("the input while no application runs", lambda: len(feeder.sent), 10, [feeder])
    application = world.spawn("restored", java("WordCount", cluster.brokers, "new-state"))
    totals = Counter(word for line in feeder.stop() for word in line.split())
    until("every word is counted", lambda: output.count() >= totals.total(), [application])
    same("each word's successive counts", output.counts_by_word(),
         {word: list(range(1, total + 1)) for word, total in totals.items()})
    same("the records in the output", len(cluster.read("counts", "--value-format", "i64")), totals.total())
