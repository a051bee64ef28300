import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;

/**
 * Runs Kafka's side of each workload. It stays up for the whole benchmark, so that its JVM stays warm.
 * Each line of stdin is a command with tab-separated arguments, and is answered by one line of JSON.
 */
public final class Driver {
    public static void main(String[] arguments) {
        try {
            serve(arguments[0], Path.of(arguments[1]));
            System.exit(0);
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private static void serve(String brokers, Path stateDirectory) throws Exception {
        Topics topics = new Topics(brokers);
        WordCount wordCount = null;
        BufferedReader commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = commands.readLine()) != null; ) {
            String[] words = line.split("\t");
            String answer = "{}";
            switch (words[0]) {
                case "await-brokers" -> topics.awaitBrokers(Integer.parseInt(words[1]));
                case "create" -> topics.create(words[1], Integer.parseInt(words[2]));
                case "delete-all" -> topics.deleteAll();
                case "produce" -> answer = topics.produce(words[1], Long.parseLong(words[2]), Integer.parseInt(words[3]));
                case "consume" -> answer = topics.consume(words[1]);
                case "load" -> topics.loadLines(words[1], Path.of(words[2]));
                case "start-wordcount" -> wordCount = new WordCount(topics, words[1], words[2], stateDirectory);
                case "await-wordcount" -> answer = wordCount.await(Long.parseLong(words[1]));
                case "stop-wordcount" -> answer = wordCount.stop();
                default -> throw new IllegalArgumentException("unknown command " + words[0]);
            }
            System.out.println(answer);
        }
    }
}
