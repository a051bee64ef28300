"""Uses one node through generated stubs alone: plain records, errors, health and reflection."""

import os
import re
import subprocess
import tempfile
import unittest

import grpc
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from logmill.v1 import admin_pb2, admin_pb2_grpc, common_pb2, log_pb2, log_pb2_grpc

TIMEOUT = 30
LISTENERS = ("--listen", "--peer-listen", "--http-listen")


class PlainGrpc(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        binary = os.environ["LOGMILL_BIN"]
        data = tempfile.TemporaryDirectory()
        cls.addClassCleanup(data.cleanup)
        listeners = [part for flag in LISTENERS for part in (flag, "127.0.0.1:0")]
        node = subprocess.Popen(
            [binary, "serve", "--stop-with-stdin", "--data-dir", data.name, *listeners],
            env={**os.environ, "LOGMILL_KAFKA_LISTEN": "127.0.0.1:0"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        cls.addClassCleanup(node.communicate)
        cls.addClassCleanup(node.kill)
        greeting = node.stdout.readline()
        address = re.search(r"clients=(\S+)", greeting)
        if not address:
            raise RuntimeError(f"the node did not start: {greeting!r}")
        subprocess.run([binary, "cluster", "status", "--broker", address[1]], check=True, stdout=subprocess.DEVNULL)

        cls.channel = grpc.insecure_channel(address[1], options=[("grpc.enable_http_proxy", 0)])
        cls.addClassCleanup(cls.channel.close)
        cls.admin = admin_pb2_grpc.AdminStub(cls.channel)
        cls.log = log_pb2_grpc.LogStub(cls.channel)
        cls.health = health_pb2_grpc.HealthStub(cls.channel)
        # Asked at once, since it must not lag behind `cluster status`.
        cls.first_health = cls.health.Check(health_pb2.HealthCheckRequest(), timeout=TIMEOUT)

    def create(self, topic):
        self.admin.CreateTopic(admin_pb2.CreateTopicRequest(name=topic, partitions=1), timeout=TIMEOUT)

    def produce(self, *batches):
        """Sends each batch as a message of one stream, and returns the results in the order of their tags."""
        requests = (log_pb2.ProduceRequest(batches=[batch]) for batch in batches)
        results = [result for answer in self.log.Produce(requests, timeout=TIMEOUT) for result in answer.results]
        return sorted(results, key=lambda result: result.tag)

    def fetch_request(self, topic, offset, wait_ms=0):
        partition = log_pb2.FetchPartition(topic=topic, offset=offset)
        return log_pb2.FetchRequest(partitions=[partition], plain_records=True, max_wait_ms=wait_ms)

    def test_plain_records_come_back_as_sent(self):
        self.create("plain")
        headers = [common_pb2.Header(key="h", value=b"1"), common_pb2.Header(key="h")]
        records = [
            common_pb2.Record(key=b"k", value=b"\x00\xff", headers=headers, timestamp=1000),
            common_pb2.Record(value=b"", timestamp=2000),
            common_pb2.Record(key=b"tombstone", timestamp=3000),
        ]
        results = self.produce(
            log_pb2.ProduceBatch(tag=1, topic="plain", records=records[:2]),
            log_pb2.ProduceBatch(tag=2, topic="plain", records=records[2:]),
        )
        self.assertEqual([(it.HasField("error"), it.base_offset) for it in results], [(False, 0), (False, 2)])

        for offset, record in enumerate(records):
            record.offset = offset
        for start in (0, 1):
            (fetched,) = self.log.Fetch(self.fetch_request("plain", start), timeout=TIMEOUT).partitions
            self.assertEqual(list(fetched.records), records[start:])
            self.assertEqual((fetched.next_offset, fetched.end_offset), (3, 3))

        query = log_pb2.OffsetQuery(topic="plain", timestamp=1500)
        (found,) = self.log.ListOffsets(log_pb2.ListOffsetsRequest(partitions=[query]), timeout=TIMEOUT).partitions
        self.assertEqual((found.offset, found.timestamp), (1, 2000))

    def test_a_waiting_fetch_gets_the_next_record(self):
        self.create("waiting")
        waiting = self.log.Fetch.future(self.fetch_request("waiting", 0, wait_ms=60_000), timeout=TIMEOUT)
        self.produce(log_pb2.ProduceBatch(topic="waiting", records=[common_pb2.Record(value=b"now")]))
        self.assertEqual([record.value for record in waiting.result().partitions[0].records], [b"now"])

    def test_errors_carry_their_codes(self):
        with self.assertRaises(grpc.RpcError) as raised:
            self.admin.DescribeTopic(admin_pb2.DescribeTopicRequest(name="absent"), timeout=TIMEOUT)
        self.assertEqual(raised.exception.code(), grpc.StatusCode.NOT_FOUND)
        metadata = dict([*raised.exception.initial_metadata(), *raised.exception.trailing_metadata()])
        self.assertEqual(int(metadata["logmill-error-code"]), common_pb2.ERROR_CODE_UNKNOWN_TOPIC)

        self.create("corrupt")
        (result,) = self.produce(log_pb2.ProduceBatch(topic="corrupt", batch=b"\x02" * 80))
        self.assertEqual(result.error.code, common_pb2.ERROR_CODE_CORRUPT_BATCH)

    def test_health(self):
        serving = health_pb2.HealthCheckResponse.SERVING
        self.assertEqual(self.first_health.status, serving)
        watch = self.health.Watch(health_pb2.HealthCheckRequest(), timeout=TIMEOUT)
        self.addCleanup(watch.cancel)
        self.assertIn(serving, (answer.status for answer in watch))

    def test_reflection_describes_the_services(self):
        database = ProtoReflectionDescriptorDatabase(self.channel)
        wanted = {f"logmill.v1.{name}" for name in ("Admin", "Groups", "Jobs", "Log", "Tables", "Transactions")}
        self.assertLessEqual(wanted, set(database.get_services()))
        fetch = DescriptorPool(database).FindServiceByName("logmill.v1.Log").methods_by_name["Fetch"]
        self.assertIn("plain_records", fetch.input_type.fields_by_name)


if __name__ == "__main__":
    unittest.main()
