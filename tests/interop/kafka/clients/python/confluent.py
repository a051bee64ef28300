"""confluent-kafka, behind the commands that harness/round_trip.py describes."""

import json
import sys

from confluent_kafka import Consumer, KafkaException, Producer


def produce(brokers, topic, codec):
    producer = Producer({"bootstrap.servers": brokers, "compression.type": codec, "enable.idempotence": True,
                         "linger.ms": 1000})
    outcomes = []
    records = json.load(sys.stdin)
    for record in records:
        headers = [(header["key"], header["value"]) for header in record["headers"]]
        producer.produce(topic, record["value"], record["key"], partition=record["partition"], headers=headers,
                         timestamp=record["timestamp"], on_delivery=lambda error, _: outcomes.append(error))
    producer.flush()
    if outcomes != [None] * len(records):
        sys.exit(f"not delivered: {outcomes}")


def consume(brokers, topic, group, count):
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": group, "auto.offset.reset": "earliest",
                         "enable.auto.commit": False, "partition.assignment.strategy": "cooperative-sticky"})
    consumer.subscribe([topic])
    for _ in range(int(count)):
        message = consumer.poll()
        if message.error():
            raise KafkaException(message.error())
        record = {"partition": message.partition(), "offset": message.offset(), "timestamp": message.timestamp()[1],
                  "key": message.key(), "value": message.value(),
                  "headers": [{"key": key, "value": value} for key, value in message.headers()]}
        print(json.dumps(record, default=bytes.decode))
    consumer.commit(asynchronous=False)
    consumer.close()


{"produce": produce, "consume": consume}[sys.argv[1]](*sys.argv[2:])
