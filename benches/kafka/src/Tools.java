import com.fasterxml.jackson.databind.JsonNode;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.UUID;
import java.util.regex.Pattern;
import org.apache.kafka.tools.ConsumerPerformance;
import org.apache.kafka.tools.ProducerPerformance;

/** Kafka's own performance tools, unchanged, in this warm JVM. The figures are those that they print. */
final class Tools {
    private static final Pattern SUMMARY = Pattern.compile("(\\d+) records sent, ([\\d.]+) records/sec .* 99.9th");

    private interface Tool {
        void main(String[] arguments) throws Exception;
    }

    static Object produce(Clients clients, JsonNode request) throws Exception {
        var arguments = arguments(clients, request);
        arguments.addAll(List.of("--record-size", request.get("size").asText(), "--throughput", "-1", "--command-property"));
        clients.settings("producer.").forEach((name, value) -> arguments.add(name + "=" + value));
        String printed = run(ProducerPerformance::main, arguments);
        var summary = SUMMARY.matcher(printed);
        if (!summary.find()) {
            throw new IllegalStateException("ProducerPerformance printed no summary: " + printed);
        }
        return Map.of("records", Long.parseLong(summary.group(1)), "per_second", Double.parseDouble(summary.group(2)));
    }

    /** The rate is that of fetching, without the time to join the group. */
    static Object consume(Clients clients, JsonNode request) throws Exception {
        var arguments = arguments(clients, request);
        var settings = clients.settings("consumer.");
        arguments.addAll(List.of(
                "--group", UUID.randomUUID().toString(),
                "--timeout", "180000",
                "--fetch-size", settings.get("max.partition.fetch.bytes"),
                "--socket-buffer-size=" + settings.get("receive.buffer.bytes")));
        settings.forEach((name, value) -> arguments.addAll(List.of("--command-property", name + "=" + value)));
        List<String> lines = run(ConsumerPerformance::main, arguments).lines().toList();
        if (lines.size() != 2) {
            throw new IllegalStateException("ConsumerPerformance printed no summary: " + lines);
        }
        List<String> heading = List.of(lines.get(0).split(", "));
        String[] figures = lines.get(1).split(", ");
        return Map.of(
                "records", Long.parseLong(figures[heading.indexOf("data.consumed.in.nMsg")]),
                "per_second", Double.parseDouble(figures[heading.indexOf("fetch.nMsg.sec")]));
    }

    private static List<String> arguments(Clients clients, JsonNode request) {
        return new ArrayList<>(List.of(
                "--bootstrap-server", clients.brokers,
                "--topic", request.get("topic").asText(),
                "--num-records", request.get("records").asText()));
    }

    private static String run(Tool tool, List<String> arguments) throws Exception {
        // They print their numbers by the locale.
        Locale.setDefault(Locale.ROOT);
        PrintStream answers = System.out;
        ByteArrayOutputStream printed = new ByteArrayOutputStream();
        System.setOut(new PrintStream(printed, true));
        try {
            tool.main(arguments.toArray(String[]::new));
        } finally {
            System.setOut(answers);
        }
        return printed.toString();
    }
}
