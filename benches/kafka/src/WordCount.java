import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.state.Stores;

/**
 * The word count in Kafka Streams with exactly_once_v2, tuned for throughput: a store in memory behind a
 * large cache, long commits, large batches, no regular expression, and empty values in the repartition.
 * The clock starts once the application is running, so its start-up and first rebalance are not counted.
 */
final class WordCount {
    private static final byte[] EMPTY = new byte[0];
    private static final long STALL_SECONDS = 120;

    private final KafkaStreams streams;
    private final KafkaConsumer<byte[], byte[]> output;
    private final Map<String, Long> counts = new HashMap<>();
    private volatile long start;

    WordCount(Topics topics, String inputTopic, String outputTopic, Path stateDirectory) throws Exception {
        StreamsBuilder builder = new StreamsBuilder();
        builder.stream(inputTopic, Consumed.with(Serdes.ByteArray(), Serdes.String()))
                .flatMap((key, line) -> words(line))
                .groupByKey(Grouped.with(Serdes.String(), Serdes.ByteArray()))
                .count(Materialized.<String, Long>as(Stores.inMemoryKeyValueStore("counts"))
                        .withKeySerde(Serdes.String())
                        .withValueSerde(Serdes.Long()))
                .toStream()
                .to(outputTopic, Produced.with(Serdes.String(), Serdes.Long()));

        Properties config = new Properties();
        config.putAll(Map.of(
                "application.id", outputTopic + "-app",
                "bootstrap.servers", topics.brokers,
                "state.dir", stateDirectory.toString(),
                "processing.guarantee", "exactly_once_v2",
                "replication.factor", 3,
                "num.stream.threads", Math.min(8, Runtime.getRuntime().availableProcessors()),
                "statestore.cache.max.bytes", 256L << 20,
                "commit.interval.ms", 1000,
                "producer.transaction.timeout.ms", 60_000));
        Topics.PRODUCER.forEach((name, value) -> config.put("producer." + name, value));
        Topics.CONSUMER.forEach((name, value) -> config.put("consumer." + name, value));
        config.put("producer.linger.ms", 100);
        // A transaction's first writes are refused until the one before has ended, so retries must be quick.
        config.put("producer.retry.backoff.ms", 10);
        config.put("producer.retry.backoff.max.ms", 100);

        output = topics.consumerOf(outputTopic);
        streams = new KafkaStreams(builder.build(), config);
        CountDownLatch running = new CountDownLatch(1);
        streams.setStateListener((state, previous) -> {
            if (state == KafkaStreams.State.RUNNING && running.getCount() > 0) {
                start = System.nanoTime();
                running.countDown();
            }
        });
        streams.start();
        if (!running.await(STALL_SECONDS, TimeUnit.SECONDS)) {
            throw new IllegalStateException("Kafka Streams did not start: it is " + streams.state());
        }
    }

    /** Waits until the committed output accounts for every word. */
    String await(long words) {
        long total = 0;
        long lastOutput = System.nanoTime();
        while (total < words) {
            for (ConsumerRecord<byte[], byte[]> record : output.poll(Duration.ofSeconds(1))) {
                long count = ByteBuffer.wrap(record.value()).getLong();
                Long previous = counts.put(new String(record.key(), StandardCharsets.UTF_8), count);
                total += count - (previous == null ? 0 : previous);
                lastOutput = System.nanoTime();
            }
            if (Topics.secondsSince(lastOutput) > STALL_SECONDS) {
                throw new IllegalStateException("the output stopped at " + total + " of " + words + " words");
            }
        }
        return "{\"seconds\":" + Topics.secondsSince(start) + "}";
    }

    /** Gives each word's last count. Words need no escaping. */
    String stop() {
        output.close();
        streams.close();
        streams.cleanUp();
        return counts.entrySet().stream()
                .map(entry -> "\"" + entry.getKey() + "\":" + entry.getValue())
                .collect(Collectors.joining(",", "{", "}"));
    }

    private static List<KeyValue<String, byte[]>> words(String original) {
        String line = original.toLowerCase(Locale.ROOT);
        List<KeyValue<String, byte[]>> words = new ArrayList<>();
        int wordStart = 0;
        for (int index = 0; index <= line.length(); ) {
            int symbol = index < line.length() ? line.codePointAt(index) : ' ';
            int next = index + Character.charCount(symbol);
            if (symbol != '_' && !Character.isLetterOrDigit(symbol)) {
                if (index > wordStart) {
                    words.add(KeyValue.pair(line.substring(wordStart, index), EMPTY));
                }
                wordStart = next;
            }
            index = next;
        }
        return words;
    }
}
