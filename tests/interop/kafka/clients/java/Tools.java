import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.utils.Exit;

/**
 * Runs Kafka's command-line tools one after another in one JVM, which saves seconds on each.
 * A line of input is {"main", "arguments", "input"}, and its answer is {"status", "out", "err"}.
 */
public class Tools {
    /** An Error, so that a tool's own `catch (Exception e)` lets it pass. */
    private static final class Exited extends Error {}

    private static final List<Runnable> shutdownHooks = new ArrayList<>();
    private static Integer status;

    public static void main(String[] unused) throws Exception {
        Exit.setExitProcedure((code, message) -> {
            if (status == null) {
                status = code;
            }
            throw new Exited();
        });
        Exit.setShutdownHookAdder((name, hook) -> shutdownHooks.add(hook));
        var json = new ObjectMapper();
        var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var answers = System.out;
        for (String line; (line = requests.readLine()) != null; ) {
            JsonNode request = json.readTree(line);
            var out = new ByteArrayOutputStream();
            var err = new ByteArrayOutputStream();
            System.setIn(new ByteArrayInputStream(request.get("input").asText().getBytes(StandardCharsets.UTF_8)));
            System.setOut(new PrintStream(out, true));
            System.setErr(new PrintStream(err, true));
            run(request.get("main").asText(), json.treeToValue(request.get("arguments"), String[].class));
            answers.println(json.writeValueAsString(Map.of("status", status, "out", out.toString(), "err", err.toString())));
        }
    }

    private static void run(String mainClass, String[] arguments) {
        status = null;
        try {
            Class.forName(mainClass).getMethod("main", String[].class).invoke(null, (Object) arguments);
        } catch (ReflectiveOperationException e) {
            if (!(e instanceof InvocationTargetException && e.getCause() instanceof Exited)) {
                e.printStackTrace();
                status = 1;
            }
        }
        shutdownHooks.forEach(Runnable::run);
        shutdownHooks.clear();
        if (status == null) {
            status = 0;
        }
    }
}
