"""Logmill nodes as real processes, seen through the `logmill` command."""

import json

from .checks import PATIENCE, grows, until


class Cluster:
    def __init__(self, world, name, size, serve_flags=(), client_flags=()):
        self.world, self.name = world, name
        self.serve_flags, self.client_flags = serve_flags, client_flags
        ids = range(1, size + 1)
        self.client, self.peer, self.kafka = ({id: world.address() for id in ids} for _ in range(3))
        self.nodes = {}
        self.restart(*ids)

    @property
    def brokers(self):
        """The Kafka addresses of the running nodes."""
        return ",".join(self.kafka[id] for id in self.nodes)

    def restart(self, *ids):
        peers = ",".join(f"{id}={address}" for id, address in self.peer.items())
        for id in ids:
            self.nodes[id] = self.world.spawn(f"{self.name}-{id}", [
                self.world.logmill, "serve", "--node-id", id, "--data-dir", f"{self.name}-{id}", "--peers", peers,
                "--listen", self.client[id], "--peer-listen", self.peer[id], "--kafka-listen", self.kafka[id],
                "--kafka-initial-rebalance-delay-ms", 100, "--http-listen", "off", "--stop-with-stdin",
                *self.serve_flags,
            ])
        self.logmill("cluster", "status", "--wait-healthy")

    def kill(self, id):
        """kill -9."""
        self.nodes[id].check_running()
        self.nodes.pop(id).kill()

    def kill_each_in_turn(self, progress, by, watching=()):
        """Kills and restarts every node. `progress` has to grow before each kill, and again while the node is down."""
        for id in list(self.nodes):
            grows(f"the output before node {id} is killed", progress, by, watching)
            self.kill(id)
            self.await_failover()
            grows(f"the output while node {id} is down", progress, by, watching)
            self.restart(id)

    def await_failover(self):
        def has_failed_over(id):
            status = self.json("cluster", "status", through=id)
            serving = {node["id"] for node in status["nodes"] if node["alive"] or node["leaders"]}
            return serving == set(self.nodes) and not status["leaderless_partitions"]

        until("every partition has a live leader", lambda: all(map(has_failed_over, self.nodes)))

    def await_delisting(self):
        """As in Kafka, a dead node stays in the metadata for some seconds."""
        def listed_by(id):
            metadata = json.loads(self.world.run(["kcat", "-b", self.kafka[id], "-L", "-J", "-m", PATIENCE]))
            return {broker["id"] for broker in metadata["brokers"]}

        until("only live nodes are listed", lambda: all(listed_by(id) == set(self.nodes) for id in self.nodes))

    def command(self, *words, through=None, timeout=PATIENCE - 10):
        brokers = self.client[through] if through else ",".join(self.client[id] for id in self.nodes)
        return [self.world.logmill, "--broker", brokers, "--timeout", timeout, *self.client_flags, *words]

    def logmill(self, *words, input="", status=0, **options):
        return self.world.run(self.command(*words, **options), input, status)

    def json(self, *words, **options):
        return json.loads(self.logmill(*words, "--json", **options))

    def create_topic(self, name, partitions, *settings):
        self.logmill("topic", "create", name, "--partitions", partitions, *(f"--config={it}" for it in settings))

    def read(self, topic, *flags):
        """The committed records, by partition and then by offset."""
        return in_order(self.logmill("consume", topic, "--from-beginning", "--to-end", "--json", *flags))

    def ends(self, topic):
        return {it["partition"]: it["end_offset"] for it in self.json("topic", "describe", topic)["partitions"]}

    def group_offsets(self, group):
        return {it["partition"]: it["offset"] for it in self.json("group", "describe", group)["offsets"]}


def in_order(json_lines):
    records = [json.loads(line) for line in json_lines.splitlines()]
    for record in records:
        record.pop("topic", None)
    return sorted(records, key=lambda record: record["partition"])
