import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.kstream.StreamJoined;
import org.apache.kafka.streams.kstream.TimeWindows;

/** The jobs of src/system/logmill/topologies.rs, and the word count, in the Kafka Streams DSL. */
final class Topologies {
    static final Serde<Long> LONG = Serdes.Long();
    static final Serde<byte[]> BYTES = Serdes.ByteArray();
    static final byte[] EMPTY = new byte[0];
    private static final Duration COUNT_WINDOW = Duration.ofMinutes(1);
    private static final Duration JOIN_WINDOW = Duration.ofSeconds(1);
    private static final long RELAY_KEYS = 1000;

    private final StreamsBuilder builder;
    private final Job job;

    private Topologies(StreamsBuilder builder, Job job) {
        this.builder = builder;
        this.job = job;
    }

    static void define(StreamsBuilder builder, Job job) {
        Topologies topologies = new Topologies(builder, job);
        switch (job.topology()) {
            case "wordcount" -> topologies.wordCount();
            case "hot-key" -> topologies.hotKey();
            case "windowed-count" -> topologies.windowedCount();
            case "stream-table" -> topologies.streamTable();
            case "stream-stream" -> topologies.streamStream();
            case "foreign-key" -> topologies.foreignKey();
            case "filter-map" -> topologies.filterMap();
            case "relay" -> topologies.relay();
            default -> Nexmark.define(builder, job);
        }
    }

    /** Without a regular expression, and with empty values in the repartition topic. */
    private void wordCount() {
        builder.stream(job.input("input"), Consumed.with(BYTES, Serdes.String()))
                .flatMap((key, line) -> words(line))
                .groupByKey(Grouped.with(Serdes.String(), BYTES))
                .count()
                .toStream()
                .to(job.name(), Produced.with(Serdes.String(), LONG));
    }

    private void hotKey() {
        stream("input")
                .map((key, payment) -> KeyValue.pair(longAt(payment, 0), longAt(payment, 1)))
                .groupByKey(Grouped.with(LONG, LONG))
                .reduce(Long::sum)
                .toStream()
                .to(job.name(), Produced.with(LONG, LONG));
    }

    private void windowedCount() {
        stream("input")
                .groupByKey()
                .windowedBy(TimeWindows.ofSizeWithNoGrace(COUNT_WINDOW))
                .count()
                .toStream((key, count) -> bytes(key.key(), key.window().end(), key.window().start()))
                .to(job.name(), Produced.with(BYTES, LONG));
    }

    private void streamTable() {
        write(stream("stream").join(table("table"), Topologies::joined));
    }

    private void streamStream() {
        JoinWindows window = JoinWindows.ofTimeDifferenceAndGrace(JOIN_WINDOW, JOIN_WINDOW);
        write(stream("left").join(stream("right"), Topologies::joined, window, StreamJoined.with(LONG, BYTES, BYTES)));
    }

    private void foreignKey() {
        write(table("orders").join(table("customers"), order -> longAt(order, 0), Topologies::joined).toStream());
    }

    private void filterMap() {
        write(stream("input").filter((key, text) -> text[0] < 'n').mapValues(text -> {
            for (int index = 0; index < text.length; index++) {
                text[index] -= text[index] >= 'a' && text[index] <= 'z' ? 'a' - 'A' : 0;
            }
            return text;
        }));
    }

    private void relay() {
        write(stream("input").selectKey((key, value) -> longAt(value, 0) % RELAY_KEYS).repartition(Repartitioned.with(LONG, BYTES)));
    }

    private KStream<Long, byte[]> stream(String role) {
        return builder.stream(job.input(role), Consumed.with(LONG, BYTES));
    }

    private KTable<Long, byte[]> table(String role) {
        return builder.table(job.input(role), Consumed.with(LONG, BYTES), Materialized.with(LONG, BYTES));
    }

    private void write(KStream<Long, byte[]> stream) {
        stream.to(job.name(), Produced.with(LONG, BYTES));
    }

    static byte[] bytes(long... numbers) {
        ByteBuffer buffer = ByteBuffer.allocate(numbers.length * Long.BYTES);
        for (long number : numbers) {
            buffer.putLong(number);
        }
        return buffer.array();
    }

    static long longAt(byte[] bytes, int index) {
        return ByteBuffer.wrap(bytes).getLong(index * Long.BYTES);
    }

    static byte[] joined(byte[] left, byte[] right) {
        byte[] both = Arrays.copyOf(left, left.length + right.length);
        System.arraycopy(right, 0, both, left.length, right.length);
        return both;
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
