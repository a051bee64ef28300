import com.fasterxml.jackson.databind.JsonNode;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Producing and consuming as fast as possible. */
final class Throughput {
    static Object produce(Clients clients, JsonNode flood, boolean primed) {
        String topic = flood.get("topic").asText();
        try (var producer = clients.producerFor(topic)) {
            if (primed) {
                prime(producer, topic);
            }
            long start = System.nanoTime();
            send(producer, flood);
            return Map.of("seconds", Clock.secondsSince(start));
        }
    }

    static Object consume(Clients clients, Topics topics, String topic) throws Exception {
        var ends = topics.settledEnds(topic);
        try (var consumer = clients.consumerOf(topic)) {
            Tally tally = new Tally();
            long start = System.nanoTime();
            while (!Clients.hasReached(consumer, ends)) {
                tally.add(consumer.poll(Duration.ofMillis(100)));
                Clock.checkPatience(start, "the end of " + topic);
            }
            return tally.answer(start);
        }
    }

    static Object tail(Clients clients, JsonNode flood) {
        String topic = flood.get("topic").asText();
        long records = flood.get("records").asLong();
        try (var consumer = clients.consumerOf(topic); var producer = clients.producerFor(topic)) {
            prime(producer, topic);
            Tally tally = new Tally();
            long start = System.nanoTime();
            var sending = inBackground(() -> send(producer, flood));
            while (tally.records < records) {
                tally.add(Clients.receive(consumer));
            }
            Object answer = tally.answer(start);
            sending.join();
            return answer;
        }
    }

    static void firstWrite(Clients clients, Topics topics, JsonNode request) throws Exception {
        String topic = request.get("topic").asText();
        topics.create(topic, request.get("partitions").asInt());
        try (var producer = clients.producerFor(topic)) {
            producer.send(new ProducerRecord<>(topic, new byte[request.get("size").asInt()]), Clients.MUST_SUCCEED);
            producer.flush();
        }
    }

    static CompletableFuture<Void> inBackground(Runnable work) {
        return CompletableFuture.runAsync(work, task -> new Thread(task).start()).exceptionally(failure -> {
            Driver.fail(failure);
            return null;
        });
    }

    /** Random bytes, whose first eight are to carry a number. The producer copies them before send returns. */
    static ByteBuffer payload(int size) {
        byte[] value = new byte[size];
        new Random(1).nextBytes(value);
        return ByteBuffer.wrap(value);
    }

    static long numberIn(byte[] value) {
        return ByteBuffer.wrap(value).getLong();
    }

    /** Afterwards the producer has its id and its connections, and the followers are fetching. */
    private static void prime(KafkaProducer<byte[], byte[]> producer, String topic) {
        for (var info : producer.partitionsFor(topic)) {
            producer.send(new ProducerRecord<>(topic, info.partition(), null, new byte[0]), Clients.MUST_SUCCEED);
        }
        producer.flush();
    }

    private static void send(KafkaProducer<byte[], byte[]> producer, JsonNode flood) {
        String topic = flood.get("topic").asText();
        long records = flood.get("records").asLong();
        boolean roundRobin = flood.get("round_robin").asBoolean();
        int partitions = producer.partitionsFor(topic).size();
        ByteBuffer value = payload(flood.get("size").asInt());
        for (long number = 0; number < records; number++) {
            Integer partition = roundRobin ? Integer.valueOf((int) (number % partitions)) : null;
            producer.send(new ProducerRecord<>(topic, partition, null, value.putLong(0, number).array()), Clients.MUST_SUCCEED);
        }
        producer.flush();
    }

    private static final class Tally {
        long records;
        long bytes;
        long numberSum;

        void add(ConsumerRecords<byte[], byte[]> batch) {
            for (ConsumerRecord<byte[], byte[]> record : batch) {
                // Empty records only prime the topic.
                if (record.value().length == 0) {
                    continue;
                }
                records++;
                bytes += record.value().length;
                numberSum += numberIn(record.value());
            }
        }

        Object answer(long start) {
            var tally = Map.of("records", records, "bytes", bytes, "number_sum", numberSum);
            return Map.of("seconds", Clock.secondsSince(start), "tally", tally);
        }
    }
}
