"""kafka-python, behind the commands that harness/round_trip.py describes."""

import json
import sys

from kafka import KafkaConsumer, KafkaProducer


def encoded(text):
    return None if text is None else text.encode()


def produce(brokers, topic, codec):
    producer = KafkaProducer(bootstrap_servers=brokers.split(","), compression_type=None if codec == "none" else codec)
    deliveries = [
        producer.send(topic, value=encoded(record["value"]), key=encoded(record["key"]), partition=record["partition"],
                      headers=[(header["key"], encoded(header["value"])) for header in record["headers"]],
                      timestamp_ms=record["timestamp"])
        for record in json.load(sys.stdin)
    ]
    for delivery in deliveries:
        delivery.get()
    producer.close()


def consume(brokers, topic, group, count):
    consumer = KafkaConsumer(topic, bootstrap_servers=brokers.split(","), group_id=group,
                             auto_offset_reset="earliest", enable_auto_commit=False)
    for _ in range(int(count)):
        message = next(consumer)
        record = {name: getattr(message, name) for name in ["partition", "offset", "timestamp", "key", "value"]}
        record["headers"] = [{"key": key, "value": value} for key, value in message.headers]
        print(json.dumps(record, default=bytes.decode))
    consumer.commit()
    consumer.close()


{"produce": produce, "consume": consume}[sys.argv[1]](*sys.argv[2:])
