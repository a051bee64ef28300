import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.stream.Stream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.ListOffsetsOptions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RemoveMembersFromConsumerGroupOptions;
import org.apache.kafka.common.IsolationLevel;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.InvalidReplicationFactorException;
import org.apache.kafka.common.errors.RetriableException;

/** The administration of topics, brokers and groups. */
final class Topics {
    private static final String FETCHERS = "num.replica.fetchers";
    private static final short REPLICAS = 3;

    final Admin admin;
    private final Clients clients;
    private int fetchers = 1;

    Topics(Clients clients) {
        this.clients = clients;
        admin = Admin.create(Map.of(
                "bootstrap.servers", clients.brokers,
                "default.api.timeout.ms", 180_000,
                "reconnect.backoff.max.ms", 50,
                "retry.backoff.ms", 20,
                "retry.backoff.max.ms", 50));
    }

    void awaitBrokers(int count) throws Exception {
        Clock.await("the brokers", () -> admin.describeCluster().nodes().get().size() == count);
    }

    /** A running broker lets its number of fetchers only double or halve. */
    void tuneBrokers() throws Exception {
        int wanted = Integer.parseInt(clients.settings("broker.").get(FETCHERS));
        while (fetchers != wanted) {
            fetchers = fetchers < wanted ? Math.min(wanted, fetchers * 2) : Math.max(wanted, (fetchers + 1) / 2);
            String value = Integer.toString(fetchers);
            var change = new AlterConfigOp(new ConfigEntry(FETCHERS, value), AlterConfigOp.OpType.SET);
            admin.incrementalAlterConfigs(Map.of(broker(""), List.of(change))).all().get();
            var brokers = admin.describeCluster().nodes().get().stream().map(node -> broker(node.idString())).toList();
            Clock.await("the brokers' new setting", () -> admin.describeConfigs(brokers).all().get().values().stream()
                    .allMatch(config -> config.get(FETCHERS).value().equals(value)));
        }
    }

    private static ConfigResource broker(String id) {
        return new ConfigResource(ConfigResource.Type.BROKER, id);
    }

    void create(String topic, int partitions) throws Exception {
        NewTopic creation = new NewTopic(topic, partitions, REPLICAS).configs(clients.settings("topic."));
        retry(() -> admin.createTopics(List.of(creation)).all().get());
    }

    /** Returns once every broker holds every partition. */
    void createAndAwait(String topic, int partitions) throws Exception {
        create(topic, partitions);
        Clock.await("the replicas of " + topic, () -> replicas().filter(topic::equals).count() == partitions * REPLICAS);
        ends(partitionsOf(List.of(topic)), IsolationLevel.READ_UNCOMMITTED);
    }

    List<String> named(String prefix) throws Exception {
        return admin.listTopics().names().get().stream().filter(name -> name.startsWith(prefix)).toList();
    }

    /** Returns once the brokers have closed the logs, so that this does not run into the next measurement. */
    void delete(String prefix) throws Exception {
        List<String> doomed = named(prefix);
        admin.deleteTopics(doomed).all().get();
        Clock.await("the deletion of " + doomed, () -> replicas().noneMatch(doomed::contains));
    }

    /** The topic of each log that a broker has open. */
    private Stream<String> replicas() throws Exception {
        var brokers = admin.describeCluster().nodes().get().stream().map(Node::id).toList();
        return admin.describeLogDirs(brokers).allDescriptions().get().values().stream()
                .flatMap(directories -> directories.values().stream())
                .flatMap(directory -> directory.replicaInfos().keySet().stream())
                .map(TopicPartition::topic);
    }

    List<TopicPartition> partitionsOf(Collection<String> topics) throws Exception {
        return retry(() -> admin.describeTopics(topics).allTopicNames().get()).values().stream()
                .flatMap(topic -> topic.partitions().stream().map(info -> new TopicPartition(topic.name(), info.partition())))
                .toList();
    }

    Map<TopicPartition, Long> ends(List<TopicPartition> partitions, IsolationLevel level) throws Exception {
        Map<TopicPartition, OffsetSpec> questions = new HashMap<>();
        partitions.forEach(partition -> questions.put(partition, OffsetSpec.latest()));
        Map<TopicPartition, Long> ends = new HashMap<>();
        retry(() -> admin.listOffsets(questions, new ListOffsetsOptions(level)).all().get())
                .forEach((partition, info) -> ends.put(partition, info.offset()));
        return ends;
    }

    /** The end offsets, once no transaction is open in the topic. */
    Map<TopicPartition, Long> settledEnds(String topic) throws Exception {
        List<TopicPartition> partitions = partitionsOf(List.of(topic));
        Clock.await("the transactions in " + topic, () ->
                ends(partitions, IsolationLevel.READ_COMMITTED).equals(ends(partitions, IsolationLevel.READ_UNCOMMITTED)));
        return ends(partitions, IsolationLevel.READ_COMMITTED);
    }

    /** Kafka Streams stays in its group when it closes, which would hold up its next start. */
    void emptyGroup(String group) throws Exception {
        if (!admin.describeConsumerGroups(List.of(group)).all().get().get(group).members().isEmpty()) {
            admin.removeMembersFromConsumerGroup(group, new RemoveMembersFromConsumerGroupOptions()).all().get();
        }
    }

    /** A broker may not have heard of a new topic yet, or the controller of all the brokers. */
    private static <T> T retry(Callable<T> call) throws Exception {
        for (long start = System.nanoTime(); ; Thread.sleep(10)) {
            try {
                return call.call();
            } catch (ExecutionException failure) {
                Throwable cause = failure.getCause();
                if (!(cause instanceof RetriableException || cause instanceof InvalidReplicationFactorException)) {
                    throw failure;
                }
                Clock.checkPatience(start, "an end to " + cause);
            }
        }
    }
}
