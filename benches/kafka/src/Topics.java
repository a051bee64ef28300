import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Producing and consuming with Kafka's own client, tuned for throughput. */
final class Topics {
    /** A socket buffer of -1 leaves its size to the kernel, which beats Kafka's small defaults. */
    static final Map<String, Object> PRODUCER = Map.of(
            "batch.size", 512 << 10,
            "linger.ms", 20,
            "buffer.memory", 128L << 20,
            "max.request.size", 8 << 20,
            "send.buffer.bytes", -1);
    static final Map<String, Object> CONSUMER = Map.of(
            "max.poll.records", 10_000,
            "max.partition.fetch.bytes", 4 << 20,
            "receive.buffer.bytes", -1);

    final String brokers;
    private final Admin admin;

    Topics(String brokers) {
        this.brokers = brokers;
        admin = Admin.create(Map.of("bootstrap.servers", brokers, "default.api.timeout.ms", 180_000));
    }

    void awaitBrokers(int count) throws Exception {
        while (admin.describeCluster().nodes().get().size() < count) {
            Thread.sleep(200);
        }
    }

    /** Returns once every partition's leader answers. */
    void create(String topic, int partitions) throws Exception {
        admin.createTopics(List.of(new NewTopic(topic, partitions, (short) 3))).all().get();
        Map<TopicPartition, OffsetSpec> ends = new HashMap<>();
        for (int partition = 0; partition < partitions; partition++) {
            ends.put(new TopicPartition(topic, partition), OffsetSpec.latest());
        }
        for (int attempt = 0; ; attempt++) {
            try {
                admin.listOffsets(ends).all().get();
                return;
            } catch (java.util.concurrent.ExecutionException notYetKnown) {
                if (attempt == 100) {
                    throw notYetKnown;
                }
                Thread.sleep(100);
            }
        }
    }

    void deleteAll() throws Exception {
        admin.deleteTopics(admin.listTopics().names().get()).all().get();
    }

    /** Each value starts with its sequence number, which {@link #consume} adds up. */
    String produce(String topic, long records, int size) throws Exception {
        byte[] value = new byte[size];
        new Random(1).nextBytes(value);
        ByteBuffer view = ByteBuffer.wrap(value);
        try (Sender sender = new Sender(topic)) {
            long start = System.nanoTime();
            for (long sequence = 0; sequence < records; sequence++) {
                // The producer copies the value before send returns.
                view.putLong(0, sequence);
                sender.send(value);
            }
            sender.flush();
            return "{\"seconds\":" + secondsSince(start) + "}";
        }
    }

    void loadLines(String topic, Path file) throws Exception {
        byte[] text = Files.readAllBytes(file);
        try (Sender sender = new Sender(topic)) {
            for (int start = 0, end; start < text.length; start = end + 1) {
                for (end = start; end < text.length && text[end] != '\n'; ) {
                    end++;
                }
                sender.send(Arrays.copyOfRange(text, start, end));
            }
            sender.flush();
        }
    }

    String consume(String topic) {
        try (KafkaConsumer<byte[], byte[]> consumer = consumerOf(topic)) {
            long expected = consumer.endOffsets(consumer.assignment()).values().stream().mapToLong(end -> end).sum();
            long records = 0, bytes = 0, sequenceSum = 0;
            long start = System.nanoTime();
            while (records < expected) {
                for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofSeconds(1))) {
                    records++;
                    bytes += record.value().length;
                    sequenceSum += ByteBuffer.wrap(record.value()).getLong();
                }
            }
            return "{\"seconds\":" + secondsSince(start) + ",\"records\":" + records + ",\"bytes\":" + bytes
                    + ",\"sequence_sum\":" + sequenceSum + "}";
        }
    }

    /** Reads the committed records of every partition from the start. */
    KafkaConsumer<byte[], byte[]> consumerOf(String topic) {
        Map<String, Object> config = new HashMap<>(CONSUMER);
        config.putAll(Map.of("bootstrap.servers", brokers, "isolation.level", "read_committed", "auto.offset.reset", "earliest"));
        var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.assign(consumer.partitionsFor(topic).stream().map(info -> new TopicPartition(topic, info.partition())).toList());
        consumer.assignment().forEach(consumer::position);
        return consumer;
    }

    static double secondsSince(long nanoTime) {
        return (System.nanoTime() - nanoTime) / 1e9;
    }

    /** An idempotent producer at acks=all that remembers its first failure. */
    private final class Sender implements AutoCloseable {
        private final String topic;
        private final KafkaProducer<byte[], byte[]> producer;
        private final AtomicReference<Exception> failure = new AtomicReference<>();
        private final Callback callback = (metadata, error) -> {
            if (error != null) {
                failure.compareAndSet(null, error);
            }
        };

        Sender(String topic) {
            this.topic = topic;
            Map<String, Object> config = new HashMap<>(PRODUCER);
            config.putAll(Map.of("bootstrap.servers", brokers, "acks", "all", "enable.idempotence", true));
            producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
            producer.partitionsFor(topic);
        }

        void send(byte[] value) {
            producer.send(new ProducerRecord<>(topic, value), callback);
        }

        void flush() throws Exception {
            producer.flush();
            if (failure.get() != null) {
                throw failure.get();
            }
        }

        @Override
        public void close() {
            producer.close();
        }
    }
}
