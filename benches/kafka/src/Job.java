import com.fasterxml.jackson.databind.JsonNode;
import java.util.HashMap;
import java.util.Map;

/** Its name is also that of its output topic and its consumer group. Inputs are topics, by their roles. */
record Job(String name, String topology, Map<String, String> inputs) {
    static Job of(JsonNode request) {
        JsonNode job = request.get("job");
        Map<String, String> inputs = new HashMap<>();
        job.get("inputs").properties().forEach(input -> inputs.put(input.getKey(), input.getValue().asText()));
        return new Job(job.get("name").asText(), job.get("topology").asText(), inputs);
    }

    String input(String role) {
        return inputs.get(role);
    }
}
