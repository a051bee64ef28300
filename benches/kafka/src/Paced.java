import com.fasterxml.jackson.databind.JsonNode;
import java.nio.ByteBuffer;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.LongStream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;

/** The requests that send at a steady rate. */
final class Paced implements AutoCloseable {
    private final String input;
    private final KafkaProducer<byte[], byte[]> producer;
    private final KafkaConsumer<byte[], byte[]> consumer;
    private final int partitions;
    private final double nanosApart;
    private final long start;

    private Paced(Clients clients, JsonNode flow) {
        input = flow.get("input").asText();
        producer = clients.producerFor(input);
        consumer = clients.consumerOf(flow.get("output").asText());
        partitions = producer.partitionsFor(input).size();
        nanosApart = 1e9 / flow.get("rate").asLong();
        start = System.nanoTime();
    }

    static Object echo(Clients clients, JsonNode request) {
        try (Paced paced = new Paced(clients, request.get("flow"))) {
            return paced.echo(request.get("size").asInt(), request.get("records").asLong(), request.get("unmeasured").asLong());
        }
    }

    static Object failOver(Clients clients, JsonNode request) {
        try (Paced paced = new Paced(clients, request.get("flow"))) {
            ProcessHandle victim = ProcessHandle.of(request.get("victim").asLong()).orElseThrow();
            return paced.failOver(request.get("keys").asLong(), request.get("kill_after").asLong(), victim);
        }
    }

    private Object echo(int size, long records, long unmeasured) {
        var sending = Throughput.inBackground(() -> {
            ByteBuffer value = Throughput.payload(size);
            for (long number = 0; number < records; number++) {
                waitFor(number);
                int partition = (int) (number % partitions);
                producer.send(new ProducerRecord<>(input, partition, null, value.putLong(0, number).array()), Clients.MUST_SUCCEED);
            }
        });
        LongStream.Builder micros = LongStream.builder();
        for (long received = 0; received < records; ) {
            var batch = Clients.receive(consumer);
            long now = System.nanoTime();
            received += batch.count();
            for (var record : batch) {
                long number = Throughput.numberIn(record.value());
                if (number >= unmeasured) {
                    micros.add((now - due(number)) / 1000);
                }
            }
        }
        sending.join();
        return Map.of("micros", micros.build().toArray());
    }

    private Object failOver(long keys, long killAfter, ProcessHandle victim) {
        AtomicLong taken = new AtomicLong();
        AtomicBoolean stop = new AtomicBoolean();
        var sending = Throughput.inBackground(() -> {
            while (!stop.get()) {
                waitFor(taken.get());
                long number = taken.getAndIncrement();
                producer.send(new ProducerRecord<>(input, Topologies.bytes(number % keys), Topologies.bytes(number)), Clients.MUST_SUCCEED);
            }
        });
        long received = 0;
        while (received < killAfter) {
            received += Clients.receive(consumer).count();
        }
        long killed = System.nanoTime();
        victim.destroyForcibly();
        long firstLater = taken.get();
        Set<Integer> answered = new HashSet<>();
        while (answered.size() < partitions) {
            for (var record : Clients.receive(consumer)) {
                received++;
                if (Throughput.numberIn(record.value()) >= firstLater) {
                    answered.add(record.partition());
                }
            }
            Clock.checkPatience(killed, "output from every partition");
        }
        double seconds = Clock.secondsSince(killed);
        stop.set(true);
        sending.join();
        while (received < taken.get()) {
            received += Clients.receive(consumer).count();
        }
        return Map.of("seconds", seconds, "sent", taken.get());
    }

    private long due(long number) {
        return start + (long) (number * nanosApart);
    }

    private void waitFor(long number) {
        for (long left; (left = due(number) - System.nanoTime()) > 0; ) {
            LockSupport.parkNanos(left);
        }
    }

    @Override
    public void close() {
        producer.close();
        consumer.close();
    }
}
