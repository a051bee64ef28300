"""What `logmill mirror` refuses, and what it leaves alone. A Logmill node stands in for Kafka, as it starts at once."""

from harness.checks import contains, same, until


def run(world):
    source, cluster = world.start_cluster("source", 1), world.cluster

    def mirror(*flags, origin=source.brokers, **options):
        return cluster.logmill("mirror", "--from", origin, "--to-end", *flags, **options)

    def write(*values):
        source.logmill("produce", "t", input="\n".join(values))

    def copied():
        return "".join(record["value"] for record in cluster.read("t"))

    def move(side, offset):
        side.logmill("group", "reset", "g", "--topic", "t", "--to-offset", offset)

    source.create_topic("t", 1)
    write("a", "b", "c")
    contains(mirror(origin="kafka:port", status=2), "HOST:PORT")
    contains(mirror(origin=world.address(), timeout=1, status=1), "cannot reach Kafka at")
    contains(mirror(origin=source.client[1], timeout=1, status=1), "needs a Kafka listener")
    contains(mirror(origin=cluster.brokers, status=1), "the same cluster")
    contains(mirror("--topic", "typo", status=1), 'Kafka has no topic "typo"')
    contains(mirror("--group", "typo", status=1), 'Kafka has no group "typo"')
    same("the source's topics", [topic["name"] for topic in source.json("topic", "list")], ["t"])

    cluster.create_topic("t", 2)
    contains(mirror(status=1), "2 partitions in Logmill and 1 in Kafka")
    cluster.logmill("topic", "delete", "t")
    move(source, 1)
    same("the summary", mirror().split("\n"), ["TOPIC  RECORDS COPIED", "t      3", "1 group translated", ""])
    same("a second run", cluster.json("mirror", "--from", source.brokers, "--to-end")["topics"], {"t": 0})
    contains(mirror("--name", "other", status=1), "did not write")
    same("the copy", copied(), "abc")

    same("the translated group", cluster.group_offsets("g"), {0: 1})
    move(cluster, 2)
    mirror()
    same("a group that has gone further in Logmill", cluster.group_offsets("g"), {0: 2})

    # kcat stores no offset with this setting, so the mirror has somewhere to move its group to.
    source.logmill("group", "reset", "busy", "--topic", "t", "--to-offset", 2)
    member = world.spawn("member", ["kcat", "-b", cluster.brokers, "-u", "-X", "enable.auto.offset.store=false",
                                    "-X", "auto.offset.reset=earliest", "-G", "busy", "t"])
    until("the member has read", member.lines, [member])
    mirror("--group", "busy")
    same("a group with members in Logmill", cluster.group_offsets("busy"), {0: None})
    member.stop()
    mirror("--group", "busy")
    same("that group once they have left", cluster.group_offsets("busy"), {0: 2})

    write("d", "e", "f")
    source.logmill("topic", "delete-records", "t", "--partition", 0, "--before-offset", 5)
    contains(mirror(status=1), "deleted offsets 3 to 4", "--skip-gaps")
    mirror("--skip-gaps")
    same("the copy after a gap", copied(), "abcf")

    write("lost")
    source.logmill("topic", "delete-records", "t", "--all")
    mirror("--skip-gaps")
    mirror()

    former = world.spawn("former", cluster.command("mirror", "--from", source.brokers))
    write("g")
    until("the mirror is following", lambda: copied() == "abcfg", [former])
    mirror()
    write("h")
    same("the status of a mirror that was replaced", former.wait(), 1)
    contains(former.log.read_text(), "another mirror has started")
    mirror()
    same("the copy after a take-over", copied(), "abcfgh")

    source.logmill("topic", "delete", "t")
    source.create_topic("t", 1, "max.message.bytes=2000000")
    write("x", "y" * 1_500_000)
    contains(mirror(status=1), "deleted and created again")
    cluster.logmill("topic", "delete", "t")
    cluster.create_topic("t", 1)
    contains(mirror("--compression", "none", status=1), "cannot copy offset 1 of partition 0", "max.message.bytes")
    cluster.logmill("topic", "alter", "t", "--config", "max.message.bytes=2000000")
    mirror()
    same("the copy of a new topic", copied(), "x" + "y" * 1_500_000)

    cluster.logmill("produce", "mirror-positions", "--key-separator", "=", input='t/0={"version":2}')
    contains(mirror(status=1), "written by a newer mirror")
