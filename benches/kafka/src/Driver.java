import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.Map;

/**
 * Runs Kafka's side of each workload. It stays up for the whole benchmark, so that its JVM stays warm.
 * Each line of stdin is a request in JSON, and is answered by one line of JSON. The requests that Logmill's
 * client also takes are described in src/system/request.rs. The first failure ends the JVM.
 */
public final class Driver {
    private final Clients clients;
    private final Topics topics;
    private final Path stateDirectory;
    private Application application;

    private Driver(String brokers, Path stateDirectory) {
        clients = new Clients(brokers);
        topics = new Topics(clients);
        this.stateDirectory = stateDirectory;
    }

    public static void main(String[] arguments) {
        try {
            Driver driver = new Driver(arguments[0], Path.of(arguments[1]));
            ObjectMapper json = new ObjectMapper();
            var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
            for (String line; (line = requests.readLine()) != null; ) {
                System.out.println(json.writeValueAsString(driver.answer(json.readTree(line))));
            }
        } catch (Throwable failure) {
            fail(failure);
        }
        Runtime.getRuntime().halt(0);
    }

    /** For any thread. */
    static void fail(Throwable failure) {
        failure.printStackTrace();
        System.err.println(failure);
        Runtime.getRuntime().halt(1);
    }

    private Object answer(JsonNode request) throws Exception {
        String topic = request.path("topic").asText();
        return switch (request.get("op").asText()) {
            case "produce" -> Throughput.produce(clients, request, false);
            case "primed-produce" -> Throughput.produce(clients, request, true);
            case "consume" -> Throughput.consume(clients, topics, topic);
            case "tail" -> Throughput.tail(clients, request);
            case "echo" -> Paced.echo(clients, request);
            case "failover" -> Paced.failOver(clients, request);
            case "producer-tool" -> Tools.produce(clients, request);
            case "consumer-tool" -> Tools.consume(clients, request);
            case "run-job" -> Map.of("seconds", launch(request).secondsUntilDelivered(limit(request)));
            case "restore-job" -> Map.of("seconds", relaunch(request).secondsOfRestoring());
            case "running-tasks" -> application.runningTasks();
            default -> {
                act(request, topic);
                yield null;
            }
        };
    }

    private void act(JsonNode request, String topic) throws Exception {
        switch (request.get("op").asText()) {
            case "tune" -> {
                clients.tune(request.get("settings"));
                // Each run begins with this, so none pays for the garbage of the one before.
                System.gc();
            }
            case "tune-brokers" -> topics.tuneBrokers();
            case "await-brokers" -> topics.awaitBrokers(request.get("count").asInt());
            case "create-topic" -> topics.createAndAwait(topic, request.get("partitions").asInt());
            case "delete-topics" -> topics.delete(request.get("prefix").asText());
            case "first-write" -> Throughput.firstWrite(clients, topics, request);
            case "load" -> RecordFile.load(clients, topic, Path.of(request.get("file").asText()));
            case "dump" -> RecordFile.dump(clients, topics, topic, Path.of(request.get("file").asText()));
            case "launch-job" -> launch(request);
            case "start-job" -> launch(request).awaitRunning();
            case "await-job" -> Progress.awaitDelivery(clients, topics, Job.of(request), () -> false);
            case "stop-job" -> stop();
            default -> throw new IllegalArgumentException("unknown request " + request);
        }
    }

    private static double limit(JsonNode request) {
        return request.hasNonNull("limit") ? request.get("limit").asDouble() : Double.POSITIVE_INFINITY;
    }

    private Application launch(JsonNode request) {
        application = new Application(clients, topics, Job.of(request), stateDirectory);
        return application;
    }

    private Application relaunch(JsonNode request) throws Exception {
        topics.emptyGroup(Job.of(request).name());
        return launch(request);
    }

    private void stop() {
        if (application != null) {
            application.stopAndDiscardState();
            application = null;
        }
    }
}
