"""Kafka's tools for topics, settings, records, groups and transactions."""

import json
import re

from confluent_kafka import Producer

from harness.checks import PATIENCE, contains, same
from harness.java import Tools
from harness.traffic import QUIET

GROUPS = "consumer.group.ConsumerGroupCommand"


def run(world):
    tool = Tools(world)
    for check in [nodes, topics, settings, groups, records, transactions, deletion]:
        check(world.cluster, tool)


def nodes(cluster, tool):
    listed = re.findall(r"^(\S+) \(id: (\d)", tool("BrokerApiVersionsCommand"), re.M)
    same("the brokers", {int(id): address for address, id in listed}, cluster.kafka)
    shown = tool.run("org.apache.kafka.tools.ClusterTool", "cluster-id", "--bootstrap-server", cluster.brokers)
    same("the cluster's id", shown.strip(), f"Cluster ID: {cluster.json('cluster', 'status')['cluster_id']}")


def topics(cluster, tool):
    create = ["TopicCommand", "--create", "--topic", "orders", "--partitions", 2, "--config", "retention.ms=86400000"]
    same("creating", tool(*create), "Created topic orders.\n")
    contains(tool(*create, status=1), "TopicExistsException")
    contains(tool("TopicCommand", "--create", "--topic", "wide", "--replication-factor", 4, status=1),
             "InvalidReplicationFactorException")
    tool("TopicCommand", "--alter", "--topic", "orders", "--partitions", 3)
    same("the topics", tool("TopicCommand", "--list", "--exclude-internal").split(), ["orders"])

    cluster.logmill("cluster", "status", "--wait-healthy")
    described = tool("TopicCommand", "--describe", "--topic", "orders")
    contains(described, "PartitionCount: 3", "ReplicationFactor: 3", "retention.ms=86400000")
    rows = re.findall(r"Partition: (\d)\s+Leader: [123]\s+Replicas: (\S+)", described)
    same("the replicas", [(int(index), sorted(replicas.split(","))) for index, replicas in rows],
         [(index, ["1", "2", "3"]) for index in range(3)])


def settings(cluster, tool):
    def configs(*arguments, **options):
        return tool.run("kafka.admin.ConfigCommand", "--bootstrap-server", cluster.brokers, *arguments, **options)

    configs("--topic", "orders", "--alter", "--add-config", "segment.ms=60000", "--delete-config", "retention.ms")
    same("the topic's own settings", re.findall(r"^  (\S+)", configs("--topic", "orders", "--describe"), re.M),
         ["segment.ms=60000"])
    contains(configs("--topic", "orders", "--describe", "--all"), "  retention.ms=604800000 ")
    same("Logmill's view", cluster.json("topic", "describe", "orders")["config"]["segment.ms"], "60000")
    contains(configs("--topic", "orders", "--alter", "--add-config", "retention.ms=soon", status=1), "retention.ms")
    contains(configs("--broker", 1, "--describe", "--all"), "  auto.create.topics.enable=true ")


def groups(cluster, tool):
    def offsets():
        rows = [line.split() for line in tool(GROUPS, "--describe", "--group", "billing").splitlines()]
        return [row[2:6] for row in rows if row[:3] == ["billing", "orders", "0"]]

    cluster.logmill("produce", "orders", "--partition", 0, input="".join(f"{number}\n" for number in range(10)))
    cluster.logmill("consume", "orders", "--group", "billing", "--from-beginning", "--limit", 4)
    same("the groups", tool(GROUPS, "--list").split(), ["billing"])
    same("partition, offset, end and lag", offsets(), [["0", "4", "10", "6"]])
    contains(tool(GROUPS, "--describe", "--group", "billing", "--state"), "Empty")
    tool(GROUPS, "--reset-offsets", "--group", "billing", "--topic", "orders:0", "--shift-by", 3, "--execute")
    same("after a reset", offsets(), [["0", "7", "10", "3"]])
    tool(GROUPS, "--reset-offsets", "--group", "billing", "--topic", "orders:1", "--to-earliest", "--execute")
    tool(GROUPS, "--delete-offsets", "--group", "billing", "--topic", "orders:0")
    same("after deleting the offset", offsets(), [])
    contains(tool(GROUPS, "--delete", "--group", "billing"), "was successful")
    same("the groups that are left", cluster.json("group", "list"), [])


def records(cluster, tool):
    plan = cluster.world.directory / "delete.json"
    plan.write_text(json.dumps({"version": 1, "partitions": [{"topic": "orders", "partition": 0, "offset": 6}]}))
    contains(tool("DeleteRecordsCommand", "--offset-json-file", plan), "low_watermark: 6")
    for time, offset in [("earliest", 6), ("latest", 10), (1, 6)]:
        same(f"the offset at {time}", tool("GetOffsetShell", "--topic-partitions", "orders:0", "--time", time),
             f"orders:0:{offset}\n")


def transactions(cluster, tool):
    producer = Producer({"bootstrap.servers": cluster.brokers, "transactional.id": "till", **QUIET})
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    producer.produce("orders", "open", partition=2)
    producer.flush()
    rows = [line.split() for line in tool("TransactionsCommand", "list").splitlines()[1:]]
    same("the transactions", [(row[0], row[-1]) for row in rows], [("till", "Ongoing")])
    contains(tool("TransactionsCommand", "describe", "--transactional-id", "till"), "Ongoing", "orders-2")
    producer.abort_transaction(PATIENCE)


def deletion(cluster, tool):
    tool("TopicCommand", "--delete", "--topic", "orders")
    same("the topics that are left", cluster.json("topic", "list"), [])
    contains(tool("TopicCommand", "--describe", "--topic", "orders", status=1), "does not exist")
