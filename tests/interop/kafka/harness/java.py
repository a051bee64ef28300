"""Kafka's own programs: its tools, and its broker."""

import json
import select
import subprocess

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from .checks import PATIENCE, until
from .traffic import QUIET
from .world import HOME

TOOLS = "org.apache.kafka.tools."


def java(main, *arguments):
    """These JVMs are short-lived, so they are tuned to start quickly."""
    return ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmn128m", "-Xmx1g",
            "-Dfile.encoding=UTF-8", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-Dorg.slf4j.simpleLogger.showDateTime=true", "-cp", f"{HOME}/jars/*:{HOME}/classes", main, *arguments]


class Tools:
    """One JVM that runs tools in turn."""

    def __init__(self, world):
        self.world = world
        self.process = world.spawn("tools", java("Tools"), stdout=subprocess.PIPE)

    def run(self, main, *arguments, input="", status=0):
        """Gives the tool's stdout, and its stderr too if it is meant to fail."""
        pipes = self.process.popen
        request = {"main": main, "arguments": [str(word) for word in arguments], "input": input}
        pipes.stdin.write(json.dumps(request).encode() + b"\n")
        pipes.stdin.flush()
        assert select.select([pipes.stdout], [], [], PATIENCE)[0], f"{main} {arguments} did not finish"
        answer = json.loads(pipes.stdout.readline() or "null")
        assert answer and answer["status"] == status, f"{main} {arguments} gave {answer}"
        return answer["out"] + answer["err"] if status else answer["out"]

    def __call__(self, tool, *arguments, **options):
        """Runs a class of `org.apache.kafka.tools` against Logmill."""
        return self.run(TOOLS + tool, "--bootstrap-server", self.world.cluster.brokers, *arguments, **options)


class Kafka:
    """Two real brokers. The first is also the controller, so only the second can be stopped."""

    def __init__(self, world):
        addresses, controller = {1: world.address(), 2: world.address()}, world.address()
        self.brokers = ",".join(addresses.values())
        self.nodes = {}
        tools = Tools(world)
        for id, address in addresses.items():
            file = world.write_properties(f"kafka-{id}", {
                "node.id": id,
                "process.roles": "broker,controller" if id == 1 else "broker",
                "listeners": f"PLAINTEXT://{address}" + (f",CONTROLLER://{controller}" if id == 1 else ""),
                "advertised.listeners": f"PLAINTEXT://{address}",
                "controller.quorum.voters": f"1@{controller}",
                "controller.listener.names": "CONTROLLER",
                "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
                "log.dirs": world.directory / f"kafka-{id}",
                "auto.create.topics.enable": "false",
                "broker.heartbeat.interval.ms": 500,
                "broker.session.timeout.ms": 60_000,
                "log.cleaner.backoff.ms": 200,
                "log.cleaner.dedupe.buffer.size": 4 << 20,
                "offsets.topic.num.partitions": 2,
                "offsets.topic.replication.factor": 2,
                "transaction.state.log.num.partitions": 1,
                "transaction.state.log.replication.factor": 2,
                "transaction.state.log.min.isr": 1,
            })
            tools.run("kafka.tools.StorageTool", "format", "-t", "bG9nbWlsbC1pbnRlcm9wIQ", "-c", file)
            self.nodes[id] = world.spawn(f"kafka-{id}", java("kafka.Kafka", file))
        tools.process.kill()
        self.admin = AdminClient({"bootstrap.servers": self.brokers, **QUIET})
        until("both of Kafka's brokers are up", lambda: self.live_brokers() == 2, self.nodes.values())

    def stop_second(self):
        """Kafka names any live broker to clients as its controller, and an admin client keeps waiting for that one."""
        self.nodes[2].stop()
        until("Kafka has one broker", lambda: self.live_brokers() == 1, [self.nodes[1]])
        self.admin = AdminClient({"bootstrap.servers": self.brokers.split(",")[0], **QUIET})

    def live_brokers(self):
        try:
            return len(self.admin.list_topics(timeout=1).brokers)
        except KafkaException:
            return 0
