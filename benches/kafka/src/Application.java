import java.nio.file.Path;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.TopologyConfig;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.processor.StateRestoreListener;

/** One instance of a job in Kafka Streams. Its start-up and first rebalance are never timed. */
final class Application implements StateRestoreListener {
    private final Clients clients;
    private final Topics topics;
    private final Job job;
    private final KafkaStreams streams;
    private volatile Long runningSince;
    private Long restoreStart;
    private long restoreEnd;

    Application(Clients clients, Topics topics, Job job, Path stateDirectory) {
        this.clients = clients;
        this.topics = topics;
        this.job = job;
        Properties config = new Properties();
        config.putAll(clients.config("streams."));
        config.put("application.id", job.name());
        config.put("state.dir", stateDirectory.toString());
        // The builder needs the settings too, to choose the kind of store.
        StreamsBuilder builder = new StreamsBuilder(new TopologyConfig(new StreamsConfig(config)));
        Topologies.define(builder, job);
        streams = new KafkaStreams(builder.build(config), config);
        streams.setStateListener((state, previous) -> {
            if (state == KafkaStreams.State.RUNNING && runningSince == null) {
                runningSince = System.nanoTime();
            }
        });
        streams.setUncaughtExceptionHandler(failure -> {
            Driver.fail(failure);
            return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
        streams.setGlobalStateRestoreListener(this);
        streams.start();
    }

    void awaitRunning() throws Exception {
        Clock.await("Kafka Streams to start", () -> runningSince != null);
    }

    /** Gives up, with more than the limit, once that many seconds have passed. */
    double secondsUntilDelivered(double limit) throws Exception {
        awaitRunning();
        return (Progress.awaitDelivery(clients, topics, job, () -> Clock.secondsSince(runningSince) > limit) - runningSince) / 1e9;
    }

    /** From the start of the first store's restoring to the end of the last one's. */
    double secondsOfRestoring() throws Exception {
        awaitRunning();
        synchronized (this) {
            if (restoreStart == null) {
                throw new IllegalStateException("Kafka Streams restored nothing");
            }
            return (restoreEnd - restoreStart) / 1e9;
        }
    }

    int runningTasks() {
        if (streams.state() != KafkaStreams.State.RUNNING) {
            return 0;
        }
        return streams.metadataForLocalThreads().stream().mapToInt(thread -> thread.activeTasks().size()).sum();
    }

    void stopAndDiscardState() {
        streams.close();
        streams.cleanUp();
    }

    @Override
    public synchronized void onRestoreStart(TopicPartition partition, String store, long from, long to) {
        if (restoreStart == null) {
            restoreStart = System.nanoTime();
        }
    }

    @Override
    public void onBatchRestored(TopicPartition partition, String store, long offset, long records) {}

    @Override
    public synchronized void onRestoreEnd(TopicPartition partition, String store, long records) {
        restoreEnd = System.nanoTime();
    }
}
