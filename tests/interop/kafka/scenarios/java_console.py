"""The Java client through Kafka's console producer and consumer, and its performance tools."""

from harness.checks import contains, same
from harness.java import Tools
from harness.round_trip import CODECS, stored_codecs


def run(world):
    tool = Tools(world)
    console(world.cluster, tool)
    performance(world.cluster, tool)


def console(cluster, tool):
    def produce(codec, lines):
        tool("ConsoleProducer", "--topic", "notes", "--compression-codec", codec, "--reader-property", "parse.key=true",
             "--reader-property", "parse.headers=true", input="".join(f"{line}\n" for line in lines))

    def consume(count):
        return tool("consumer.ConsoleConsumer", "--topic", "notes", "--group", "readers", "--from-beginning",
                    "--max-messages", count, "--formatter-property", "print.key=true",
                    "--formatter-property", "print.headers=true").splitlines()

    cluster.create_topic("notes", 1)
    written = []
    for codec in CODECS:
        lines = [f"codec:{codec}\tkey-{number}\t{'välue ' * 20}{number}" for number in range(20)]
        produce(codec, lines)
        same("the stored codec", stored_codecs(cluster, len(written), "notes"), {codec})
        written += lines
    shown = [f"codec:{it['headers'][0]['value']}\t{it['key']}\t{it['value']}" for it in cluster.read("notes")]
    same("what Logmill's consumer reads", shown, written)
    same("the first part", consume(30), written[:30])
    same("the committed offset", cluster.group_offsets("readers"), {0: 30})
    same("the rest", consume(70), written[30:])


def performance(cluster, tool):
    cluster.create_topic("load", 3)
    report = tool("ProducerPerformance", "--topic", "load", "--num-records", 20_000, "--record-size", 100,
                  "--throughput", -1)
    contains(report, "20000 records sent")
    same("the records stored", sum(cluster.ends("load").values()), 20_000)

    heading, figures = tool("ConsumerPerformance", "--topic", "load", "--num-records", 20_000,
                            "--timeout", 100_000).splitlines()
    same("the records consumed", dict(zip(heading.split(", "), figures.split(", ")))["data.consumed.in.nMsg"], "20000")

    cluster.create_topic("echo", 1)
    report = tool("EndToEndLatency", "--topic", "echo", "--num-records", 20, "--producer-acks", "all",
                  "--record-size", 100)
    contains(report, "Percentiles")
    same("the records echoed", cluster.ends("echo"), {0: 20})
