import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.Arrays;
import java.util.Map;
import java.util.Properties;
import java.util.stream.Collectors;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.StreamsConfig.InternalConfig;
import org.apache.kafka.streams.TopologyTestDriver;
import org.apache.kafka.streams.state.BuiltInDslStoreSuppliers;

/** Runs the script on stdin through Kafka's test driver. drivers.py describes the script and the answers. */
public final class Driver {
    /** The one argument is a directory for state. */
    public static void main(String[] arguments) throws IOException {
        var script = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var answers = new PrintWriter(System.out, false, StandardCharsets.UTF_8);
        TopologyTestDriver driver = null;
        for (String line; (line = script.readLine()) != null; ) {
            var words = line.split(" ");
            if (words[0].equals("job")) {
                if (driver != null) driver.close();
                Map<String, String> settings = Arrays.stream(words).skip(1).map(word -> word.split("="))
                        .collect(Collectors.toMap(pair -> pair[0], pair -> pair[1]));
                var config = config(arguments[0]);
                driver = new TopologyTestDriver(new Jobs(settings, config).build(), config, Instant.EPOCH);
                continue;
            }
            driver.createInputTopic(words[1], new StringSerializer(), new StringSerializer())
                    .pipeInput(text(words[2]), text(words[3]), Long.parseLong(words[4]));
            var out = driver.createOutputTopic("out", new StringDeserializer(), new StringDeserializer());
            for (var record : out.readRecordsToList()) {
                answers.print(record.key() + " " + record.value() + " " + record.timestamp() + ";");
            }
            answers.print("\n");
        }
        if (driver != null) driver.close();
        answers.flush();
    }

    private static String text(String word) {
        return word.equals("null") ? null : word;
    }

    private static Properties config(String stateDirectory) {
        var config = new Properties();
        config.put(StreamsConfig.APPLICATION_ID_CONFIG, "differential");
        config.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, "127.0.0.1:0");
        config.put(StreamsConfig.STATE_DIR_CONFIG, stateDirectory);
        config.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        config.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        config.put(StreamsConfig.DSL_STORE_SUPPLIERS_CLASS_CONFIG, BuiltInDslStoreSuppliers.InMemoryDslStoreSuppliers.class);
        config.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 0);
        // Otherwise results wait for the wall clock, which stands still here.
        config.put(InternalConfig.EMIT_INTERVAL_MS_KSTREAMS_OUTER_JOIN_SPURIOUS_RESULTS_FIX, 0L);
        config.put(InternalConfig.EMIT_INTERVAL_MS_KSTREAMS_WINDOWED_AGGREGATION, 0L);
        return config;
    }
}
