"""Debian's kcat. Its old librdkafka turns each codec on only if it sees particular API versions."""

import json

from harness.checks import same
from harness.round_trip import HEADERS, PARTITIONS, TOPIC, round_trip


class Kcat:
    sets_timestamps = False

    def __init__(self, world):
        self.world = world

    def __call__(self, *flags, input=""):
        return self.world.run(["kcat", "-b", self.world.cluster.brokers, *flags], input)

    def produce(self, records, codec):
        headers = [f"-H{header['key']}={header['value']}" for header in HEADERS]
        for partition in range(PARTITIONS):
            lines = [f"{it['key'] or ''}|{it['value'] or ''}\n" for it in records if it["partition"] == partition]
            self("-P", "-t", TOPIC, "-p", partition, "-K|", "-Z", "-X", f"compression.codec={codec}",
                 "-X", "enable.idempotence=true", *headers, input="".join(lines))

    def consume(self, group, count):
        lines = self("-J", "-c", count, "-X", "auto.offset.reset=earliest", "-G", group, TOPIC).splitlines()
        return sorted(map(to_record, map(json.loads, lines)), key=lambda record: record["partition"])


def to_record(shown):
    headers = [{"key": key, "value": value} for key, value in zip(shown["headers"][::2], shown["headers"][1::2])]
    return {"partition": shown["partition"], "offset": shown["offset"], "timestamp": shown["ts"], "key": shown["key"],
            "value": shown["payload"], "headers": headers}


def run(world):
    kcat = Kcat(world)
    listed = json.loads(kcat("-L", "-J"))["brokers"]
    same("the brokers", {broker["id"]: broker["name"] for broker in listed}, world.cluster.kafka)

    kcat("-P", "-t", "unplanned", "-p", 0, input="a\nb\n")
    same("a topic that was created by writing to it", kcat("-C", "-t", "unplanned", "-e"), "a\nb\n")
    same("a time before every record", kcat("-Q", "-t", "unplanned:0:1"), "unplanned [0] offset 0\n")
    same("a time after every record", kcat("-Q", "-t", "unplanned:0:99999999999999"), "unplanned [0] offset -1\n")

    round_trip(world, kcat)
