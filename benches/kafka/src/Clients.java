import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Makes Kafka's clients, with the settings that come from src/system/kafka/settings.rs. */
final class Clients {
    static final Callback MUST_SUCCEED = (metadata, error) -> {
        if (error != null) {
            Driver.fail(error);
        }
    };

    final String brokers;
    private JsonNode settings;

    Clients(String brokers) {
        this.brokers = brokers;
    }

    void tune(JsonNode settings) {
        if (this.settings == null) {
            // Loads the producer's classes, which would otherwise count towards the first acknowledgement.
            new KafkaProducer<>(Map.of("bootstrap.servers", brokers), new ByteArraySerializer(), new ByteArraySerializer())
                    .close(Duration.ZERO);
        }
        this.settings = settings;
    }

    /** The settings with this prefix, without it. */
    Map<String, String> settings(String prefix) {
        Map<String, String> found = new HashMap<>();
        for (var setting : settings.properties()) {
            if (setting.getKey().startsWith(prefix)) {
                found.put(setting.getKey().substring(prefix.length()), setting.getValue().asText());
            }
        }
        return found;
    }

    Map<String, Object> config(String prefix) {
        Map<String, Object> config = new HashMap<>(settings(prefix));
        config.put("bootstrap.servers", brokers);
        return config;
    }

    /** A producer that knows the topic already. */
    KafkaProducer<byte[], byte[]> producerFor(String topic) {
        var producer = new KafkaProducer<>(config("producer."), new ByteArraySerializer(), new ByteArraySerializer());
        producer.partitionsFor(topic);
        return producer;
    }

    KafkaConsumer<byte[], byte[]> consumer(String isolationLevel) {
        Map<String, Object> config = config("consumer.");
        config.putAll(Map.of("isolation.level", isolationLevel, "auto.offset.reset", "earliest"));
        return new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    /** Reads the committed records of every partition from the start. */
    KafkaConsumer<byte[], byte[]> consumerOf(String topic) {
        var consumer = consumer("read_committed");
        consumer.assign(consumer.partitionsFor(topic).stream().map(info -> new TopicPartition(topic, info.partition())).toList());
        consumer.assignment().forEach(consumer::position);
        return consumer;
    }

    /** At least one record. */
    static ConsumerRecords<byte[], byte[]> receive(KafkaConsumer<byte[], byte[]> consumer) {
        for (long start = System.nanoTime(); ; Clock.checkPatience(start, "a record")) {
            ConsumerRecords<byte[], byte[]> records = consumer.poll(Duration.ofSeconds(1));
            if (!records.isEmpty()) {
                return records;
            }
        }
    }

    static boolean hasReached(KafkaConsumer<?, ?> consumer, Map<TopicPartition, Long> ends) {
        return ends.entrySet().stream().allMatch(end -> consumer.position(end.getKey()) >= end.getValue());
    }
}
