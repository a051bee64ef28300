"""Writing and reading in the background, with librdkafka, while a scenario injects faults."""

import threading

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition

from .checks import PATIENCE, same

# librdkafka reports each refused connection, and the scenarios cause many.
QUIET = {"log_level": 0, "reconnect.backoff.max.ms": 500}


class Background:
    def __init__(self, world):
        self.stopping = threading.Event()
        self.errors = []
        self.thread = threading.Thread(target=self.loop, daemon=True)
        self.thread.start()
        world.callback(self.stopping.set)

    def loop(self):
        try:
            while not self.stopping.is_set():
                self.step()
        except Exception as error:
            self.errors.append(error)

    def check_running(self):
        same(f"the errors of a {type(self).__name__}", self.errors, [])

    def stop(self):
        self.stopping.set()
        self.thread.join()
        self.check_running()


class Feeder(Background):
    """Writes `value(0)`, `value(1)` and so on, a hundred a second, each under its number as the key."""

    def __init__(self, world, brokers, topic, value=str):
        self.producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True, "linger.ms": 20, **QUIET})
        self.topic, self.value, self.sent = topic, value, []
        super().__init__(world)

    def step(self):
        number = len(self.sent)
        self.sent.append(self.value(number))
        self.producer.produce(self.topic, self.sent[-1], str(number), on_delivery=self.delivered)
        self.producer.poll(0)
        self.stopping.wait(0.01)

    def delivered(self, error, _):
        if error:
            self.errors.append(error)

    def stop(self):
        """Gives the values, once all are acknowledged."""
        super().stop()
        same("unacknowledged records", self.producer.flush(PATIENCE), 0)
        self.check_running()
        return self.sent


class Reader(Background):
    """Collects the messages of a topic from its beginning."""

    def __init__(self, world, brokers, topic, partitions, isolation="read_committed"):
        self.consumer = Consumer({"bootstrap.servers": brokers, "group.id": "unused", "enable.auto.commit": False,
                                  "isolation.level": isolation, "auto.offset.reset": "error", **QUIET})
        self.consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in range(partitions)])
        self.messages = []
        super().__init__(world)

    def step(self):
        for message in self.consumer.consume(10_000, 0.1):
            if message.error():
                raise KafkaException(message.error())
            self.messages.append(message)

    def count(self):
        self.check_running()
        return len(self.messages)

    def counts_by_word(self):
        """The successive counts of each word, if the topic is the output of a word count."""
        counts = {}
        for message in self.messages[:self.count()]:
            counts.setdefault(message.key().decode(), []).append(int.from_bytes(message.value(), "big"))
        return counts


def read_to_end(brokers, topic):
    """The committed messages, by partition and then by offset."""
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "unused", "enable.auto.commit": False,
                         "enable.partition.eof": True, "fetch.wait.max.ms": 20, **QUIET})
    unfinished = set(consumer.list_topics(topic, PATIENCE).topics[topic].partitions)
    consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in unfinished])
    messages = []
    while unfinished:
        message = consumer.poll(PATIENCE)
        assert message is not None, f"partitions {unfinished} of {topic} do not end"
        if not message.error():
            messages.append(message)
        elif message.error().code() == KafkaError._PARTITION_EOF:
            unfinished.discard(message.partition())
        else:
            raise KafkaException(message.error())
    consumer.close()
    return sorted(messages, key=lambda message: message.partition())


def line_of_words(number):
    return f"all w{number % 7} x{number % 31}"
