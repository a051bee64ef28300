import java.time.Duration;
import java.util.Map;
import java.util.Properties;
import java.util.function.Function;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.TopologyConfig;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.processor.StateStore;
import org.apache.kafka.streams.state.Stores;

/** The jobs, each the twin of one in logmill/src/jobs.rs. They read "left" and "right", and write "out". */
final class Jobs {
    private static final Initializer<String> EMPTY = () -> "";
    private static final Aggregator<String, String, String> PLUS = (key, value, all) -> all + "+" + value;
    private static final Merger<String, String> MERGE = (key, all, more) -> all + more;
    private static final ValueJoiner<String, String, String> PAIR = (left, right) -> left + "," + right;

    private final Map<String, String> settings;
    private final StreamsBuilder builder;

    Jobs(Map<String, String> settings, Properties config) {
        this.settings = settings;
        this.builder = new StreamsBuilder(new TopologyConfig(new StreamsConfig(config)));
    }

    Topology build() {
        KStream<String, ?> results = switch (settings.get("kind")) {
            case "aggregate" -> aggregate();
            case "table-aggregate" -> aggregateTable().toStream();
            case "suppress" -> table("left")
                    .suppress(Suppressed.untilTimeLimit(millis("wait"), Suppressed.BufferConfig.unbounded())).toStream();
            case "stream-join" -> joinStreams();
            case "lookup" -> lookUp();
            case "table-join" -> joinTables().toStream();
            default -> throw unknown();
        };
        results.mapValues(value -> value == null ? null : value.toString())
                .to("out", Produced.with(Serdes.String(), Serdes.String()));
        return builder.build();
    }

    private IllegalArgumentException unknown() {
        return new IllegalArgumentException("no job has the settings " + settings);
    }

    private Duration millis(String name) {
        return Duration.ofMillis(Long.parseLong(settings.get(name)));
    }

    private KStream<String, String> stream(String topic) {
        return builder.stream(topic, Consumed.with(Serdes.String(), Serdes.String()));
    }

    private KTable<String, String> table(String topic) {
        if (!settings.containsKey("history")) return builder.table(topic, Materialized.as(topic));
        // Long segments spare RocksDB's files, and change no result.
        var store = Stores.persistentVersionedKeyValueStore(topic, millis("history"), Duration.ofHours(1));
        return builder.table(topic, Materialized.as(store));
    }

    /** The key that a value refers to. Some values refer to none. */
    private static String keyIn(String value) {
        return value == null ? null : new String[] {"a", "b", "c", "d", null}[Integer.parseInt(value) % 5];
    }

    private Reducer<String> reducer() {
        return switch (settings.get("function")) {
            case "sum" -> (all, value) -> "" + (Long.parseLong(all) + Long.parseLong(value));
            case "min" -> (all, value) -> "" + Math.min(Long.parseLong(all), Long.parseLong(value));
            case "max" -> (all, value) -> "" + Math.max(Long.parseLong(all), Long.parseLong(value));
            case "reduce" -> (all, value) -> all + "+" + value;
            default -> throw unknown();
        };
    }

    private CogroupedKStream<String, String> cogroup(KGroupedStream<String, String> grouped) {
        return grouped.cogroup(PLUS).cogroup(stream("right").groupByKey(), (key, value, all) -> all + "*" + value);
    }

    private KStream<String, ?> aggregate() {
        var input = stream("left");
        var grouped = settings.containsKey("regroup") ? input.groupBy((key, value) -> keyIn(value)) : input.groupByKey();
        if (!settings.containsKey("windows")) {
            KTable<String, ?> results = switch (settings.get("function")) {
                case "count" -> grouped.count();
                case "aggregate" -> grouped.aggregate(EMPTY, PLUS);
                case "cogroup" -> cogroup(grouped).aggregate(EMPTY);
                default -> grouped.reduce(reducer());
            };
            return results.toStream();
        }
        var results = settings.get("windows").equals("session") ? inSessions(grouped) : inWindows(grouped);
        if ("suppress".equals(settings.get("final"))) {
            results = results.suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()));
        }
        return results.toStream((it, value) -> it.key() + "/" + it.window().start() + "/" + it.window().end());
    }

    private EmitStrategy emitStrategy() {
        return "on-close".equals(settings.get("final")) ? EmitStrategy.onWindowClose() : EmitStrategy.onWindowUpdate();
    }

    /** With the default retention, a window can expire before it is sent or merged, as the manual lists. */
    private static <V, S extends StateStore> Materialized<String, V, S> kept() {
        return Materialized.<String, V, S>as("result").withRetention(Duration.ofHours(1));
    }

    private KTable<Windowed<String>, ?> inWindows(KGroupedStream<String, String> grouped) {
        var slides = settings.get("windows").equals("sliding");
        var sliding = SlidingWindows.ofTimeDifferenceAndGrace(millis("size"), millis("grace"));
        var fixed = TimeWindows.ofSizeAndGrace(millis("size"), millis("grace"))
                .advanceBy(millis(settings.containsKey("advance") ? "advance" : "size"));
        if (settings.get("function").equals("cogroup")) {
            var both = cogroup(grouped);
            return (slides ? both.windowedBy(sliding) : both.windowedBy(fixed)).aggregate(EMPTY, kept());
        }
        var windowed = (slides ? grouped.windowedBy(sliding) : grouped.windowedBy(fixed)).emitStrategy(emitStrategy());
        return switch (settings.get("function")) {
            case "count" -> windowed.count(kept());
            case "aggregate" -> windowed.aggregate(EMPTY, PLUS, kept());
            default -> windowed.reduce(reducer(), kept());
        };
    }

    private KTable<Windowed<String>, ?> inSessions(KGroupedStream<String, String> grouped) {
        var sessions = SessionWindows.ofInactivityGapAndGrace(millis("size"), millis("grace"));
        if (settings.get("function").equals("cogroup")) {
            return cogroup(grouped).windowedBy(sessions).aggregate(EMPTY, MERGE, kept());
        }
        var windowed = grouped.windowedBy(sessions).emitStrategy(emitStrategy());
        return switch (settings.get("function")) {
            case "count" -> windowed.count(kept());
            case "aggregate" -> windowed.aggregate(EMPTY, PLUS, MERGE, kept());
            default -> windowed.reduce(reducer(), kept());
        };
    }

    private KTable<String, ?> aggregateTable() {
        KGroupedTable<String, String> grouped = table("left").groupBy((key, value) -> KeyValue.pair(keyIn(value), value));
        return switch (settings.get("function")) {
            case "count" -> grouped.count();
            case "sum" -> grouped.reduce(reducer(), (all, value) -> "" + (Long.parseLong(all) - Long.parseLong(value)));
            case "reduce" -> grouped.reduce(reducer(), (all, value) -> all + "-" + value);
            case "aggregate" -> grouped.aggregate(EMPTY, PLUS, (key, value, all) -> all + "-" + value);
            default -> throw unknown();
        };
    }

    private KStream<String, String> joinStreams() {
        var first = stream("left");
        var oneTopic = settings.containsKey("one-topic");
        var left = oneTopic ? first.filter((key, value) -> Integer.parseInt(value) % 2 == 0) : first;
        var right = oneTopic ? first.filter((key, value) -> Integer.parseInt(value) % 2 == 1) : stream("right");
        var window = JoinWindows.ofTimeDifferenceAndGrace(millis("before"), millis("grace")).after(millis("after"));
        return switch (settings.get("how")) {
            case "inner" -> left.join(right, PAIR, window);
            case "left" -> left.leftJoin(right, PAIR, window);
            case "outer" -> left.outerJoin(right, PAIR, window);
            default -> throw unknown();
        };
    }

    private KStream<String, String> lookUp() {
        var events = stream("left");
        var inner = settings.get("how").equals("inner");
        if (settings.get("table").equals("global")) {
            GlobalKTable<String, String> table = builder.globalTable("right");
            KeyValueMapper<String, String, String> select = (key, value) -> keyIn(value);
            return inner ? events.join(table, select, PAIR) : events.leftJoin(table, select, PAIR);
        }
        var joined = Joined.with(Serdes.String(), Serdes.String(), Serdes.String(), "lookup",
                settings.containsKey("grace") ? millis("grace") : null);
        return inner ? events.join(table("right"), PAIR, joined) : events.leftJoin(table("right"), PAIR, joined);
    }

    private KTable<String, String> joinTables() {
        var left = table("left");
        var right = table("right");
        Function<String, String> foreignKey = Jobs::keyIn;
        return switch (settings.get("by") + " " + settings.get("how")) {
            case "key inner" -> left.join(right, PAIR);
            case "key left" -> left.leftJoin(right, PAIR);
            case "key outer" -> left.outerJoin(right, PAIR);
            case "foreign-key inner" -> left.join(right, foreignKey, PAIR);
            case "foreign-key left" -> left.leftJoin(right, foreignKey, PAIR);
            default -> throw unknown();
        };
    }
}
