"""Kafka clients feed Logmill jobs and read each output once, at read_uncommitted, while each node is killed."""

from collections import Counter

from harness.checks import same, until
from harness.java import TOOLS, java
from harness.traffic import Feeder, Reader, line_of_words


def run(world):
    cluster = world.cluster
    for topic in ["lines", "copies", "counts"]:
        cluster.create_topic(topic, 3)
    for job, output in [("copy", "copies"), ("wordcount", "counts")]:
        cluster.logmill("job", "submit", job, "--native", job, "--param", "input=lines", "--param", f"output={output}")

    # read_uncommitted is the Java client's default.
    copies = world.spawn("consumer", java(TOOLS + "consumer.ConsoleConsumer", "--bootstrap-server", cluster.brokers,
                                          "--topic", "copies", "--from-beginning", "--formatter-property", "print.key=true"))
    counts = Reader(world, cluster.brokers, "counts", 3, "read_uncommitted")
    feeder = Feeder(world, cluster.brokers, "lines", line_of_words)
    cluster.kill_each_in_turn(lambda: min(len(copies.lines()), counts.count()), 50, [copies, feeder])
    lines = feeder.stop()

    cluster.logmill("job", "wait", "copy")
    until("the copies are read", lambda: len(copies.lines()) >= sum(cluster.ends("copies").values()), [copies])
    same("the copies", sorted(copies.lines()), sorted(f"{number}\t{line}" for number, line in enumerate(lines)))

    cluster.logmill("job", "wait", "wordcount")
    until("the counts are read", lambda: counts.count() >= sum(cluster.ends("counts").values()))
    by_word = counts.counts_by_word()
    same("the final counts", {word: seen[-1] for word, seen in by_word.items()},
         dict(Counter(word for line in lines for word in line.split())))
    same("the counts, which only ever rise", by_word, {word: sorted(set(seen)) for word, seen in by_word.items()})
