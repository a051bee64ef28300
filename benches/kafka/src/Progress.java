import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BooleanSupplier;
import org.apache.kafka.common.IsolationLevel;
import org.apache.kafka.common.TopicPartition;

/**
 * Tells when a job in Kafka Streams has delivered all its output, without reading that output, which would
 * take CPU from the job. Offsets are committed in one transaction with what their records gave rise to. So
 * the job is done once its group has committed every record of its inputs and its repartition topics.
 */
final class Progress {
    private static final long INTERVAL_MILLIS = 25;
    /** More offsets than this are not just the markers of transactions. */
    private static final long MOST_MARKERS = 1000;

    /** Gives the time at which the last commit was first seen, or at which it gave up. */
    static long awaitDelivery(Clients clients, Topics topics, Job job, BooleanSupplier givesUp) throws Exception {
        List<String> sources = new ArrayList<>(job.inputs().values());
        topics.named(job.name() + "-").stream().filter(name -> !name.endsWith("-changelog")).forEach(sources::add);
        List<TopicPartition> partitions = topics.partitionsOf(sources);
        Map<TopicPartition, Long> previous = null;
        for (long changed = System.nanoTime(); ; Thread.sleep(INTERVAL_MILLIS)) {
            if (givesUp.getAsBoolean()) {
                return System.nanoTime();
            }
            long asked = System.nanoTime();
            Map<TopicPartition, Long> committed = new HashMap<>();
            topics.admin.listConsumerGroupOffsets(job.name()).partitionsToOffsetAndMetadata().get()
                    .forEach((partition, offset) -> committed.put(partition, offset.offset()));
            if (!committed.equals(previous)) {
                previous = committed;
                changed = asked;
                if (nothingIsLeft(clients, committed, topics.ends(partitions, IsolationLevel.READ_UNCOMMITTED))) {
                    return asked;
                }
            }
            Clock.checkPatience(changed, "a commit of " + job.name());
        }
    }

    private static boolean nothingIsLeft(Clients clients, Map<TopicPartition, Long> committed, Map<TopicPartition, Long> ends) {
        ends.entrySet().removeIf(end -> committed.getOrDefault(end.getKey(), 0L) >= end.getValue());
        if (ends.isEmpty()) {
            return true;
        }
        if (ends.entrySet().stream().anyMatch(end -> end.getValue() - committed.getOrDefault(end.getKey(), 0L) > MOST_MARKERS)) {
            return false;
        }
        // Markers take offsets too, and only reading tells them from records.
        try (var consumer = clients.consumer("read_uncommitted")) {
            consumer.assign(ends.keySet());
            ends.keySet().forEach(partition -> consumer.seek(partition, committed.getOrDefault(partition, 0L)));
            for (long start = System.nanoTime(); !Clients.hasReached(consumer, ends); ) {
                if (!consumer.poll(Duration.ofMillis(10)).isEmpty()) {
                    return false;
                }
                Clock.checkPatience(start, "the ends of " + ends.keySet());
            }
            return true;
        }
    }
}
