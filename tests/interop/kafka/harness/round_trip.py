"""What every client library has to do: produce, consume in a group, commit, and resume.

A client is a program with two commands. Records are JSON, as `logmill consume --json` prints them.

    produce BROKERS TOPIC CODEC         writes the array of records on stdin, and waits for their acknowledgement
    consume BROKERS TOPIC GROUP COUNT   prints COUNT records as a member of GROUP, commits and leaves
"""

import json
import socket
import struct
import time

from .checks import PATIENCE, same
from .cluster import in_order

# In the order of their ids.
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
HEADERS = [{"key": "origin", "value": "interop"}, {"key": "note", "value": "naïve"}]
PARTITIONS = 3
PER_PARTITION = 20
TOPIC = "round-trip"


class Program:
    sets_timestamps = True

    def __init__(self, world, *command):
        self.world, self.command = world, command

    def produce(self, records, codec):
        self.world.run([*self.command, "produce", self.world.cluster.brokers, TOPIC, codec], json.dumps(records))

    def consume(self, group, count):
        return in_order(self.world.run([*self.command, "consume", self.world.cluster.brokers, TOPIC, group, count]))


def round_trip(world, client, codecs=CODECS, bears_listed_dead_node=True):
    cluster = world.cluster
    cluster.create_topic(TOPIC, PARTITIONS)

    def check(what, actual, expected):
        unchecked = {} if client.sets_timestamps else {"timestamp": None}
        expected = sorted(expected, key=lambda record: record["partition"])
        same(what, [record | unchecked for record in actual], [record | unchecked for record in expected])

    written = []
    for turn, codec in enumerate(codecs):
        records = some_records(turn)
        client.produce(records, codec)
        written += records
        stored = stored_codecs(cluster, turn * PER_PARTITION)
        # Clients send a batch as it is if compressing does not shrink it.
        assert codec in stored and stored <= {codec, "none"}, f"{codec} was stored as {stored}"
    check("what Logmill's consumer reads", cluster.read(TOPIC), written)
    check("what the client reads", client.consume("readers", len(written)), written)
    same("the committed offsets", cluster.group_offsets("readers"), cluster.ends(TOPIC))

    cluster.kill(cluster.json("group", "describe", "readers")["coordinator"])
    cluster.await_failover()
    if not bears_listed_dead_node:
        cluster.await_delisting()
    later = some_records(len(codecs))
    client.produce(later, "none")
    check("what it reads when it resumes at another coordinator", client.consume("readers", len(later)), later)
    same("the offsets after resuming", cluster.group_offsets("readers"), cluster.ends(TOPIC))


def some_records(turn):
    an_hour_ago = int(time.time() - 3600) * 1000
    return [
        {
            "partition": partition,
            "offset": offset,
            "timestamp": an_hour_ago + offset * 7 % 11,
            "key": None if offset % 10 == 3 else f"key-{offset}",
            "value": None if offset % 10 == 6 else f"välue {partition}/{offset} " * 20,
            "headers": HEADERS,
        }
        for partition in range(PARTITIONS)
        for offset in range(turn * PER_PARTITION, (turn + 1) * PER_PARTITION)
    ]


def stored_codecs(cluster, offset, topic=TOPIC):
    """The codecs of partition 0's batches from an offset on. No client tells, so this is a bare Fetch, version 10."""
    leader = cluster.json("topic", "describe", topic)["partitions"][0]["leader"]
    name = topic.encode()
    request = struct.pack(f">hhih iiiibii ih{len(name)}s iiiqqi i", 1, 10, 0, -1, -1, 0, 0, 1 << 20, 0, 0, -1,
                          1, len(name), name, 1, 0, -1, offset, -1, 1 << 20, 0)
    host, port = cluster.kafka[leader].split(":")
    with socket.create_connection((host, int(port)), PATIENCE) as connection, connection.makefile("rb") as stream:
        connection.sendall(struct.pack(">i", len(request)) + request)
        response = stream.read(int.from_bytes(stream.read(4), "big"))
    batches = response[struct.calcsize(f">iihi ih{len(name)}s iihqqqii"):]
    codecs = set()
    while batches:
        length, attributes = struct.unpack_from(">8xi9xh", batches)
        codecs.add(CODECS[attributes & 7])
        batches = batches[12 + length:]
    return codecs
