import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Joined;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;

/**
 * The queries of sql/ in the Kafka Streams DSL, written for speed: filters come first, and only the columns that
 * are needed cross a repartition: as binary numbers, but for the finished rows of q5 and q7. A record's timestamp is its event's time.
 */
final class Nexmark {
    private static final Serde<Long> LONG = Topologies.LONG;
    private static final Serde<byte[]> BYTES = Topologies.BYTES;
    private static final Serde<String> TEXT = Serdes.String();
    private static final Set<String> LOCAL_STATES = Set.of("or", "id", "ca");
    private static final Duration WINDOW = Duration.ofSeconds(10);
    /** After a repartition the fastest task sets the time, so with less the others' records would be dropped. */
    private static final TimeWindows TUMBLING = TimeWindows.ofSizeAndGrace(WINDOW, Duration.ofDays(2));

    private final StreamsBuilder builder;
    private final Job job;

    private Nexmark(StreamsBuilder builder, Job job) {
        this.builder = builder;
        this.job = job;
    }

    static void define(StreamsBuilder builder, Job job) {
        Nexmark queries = new Nexmark(builder, job);
        switch (job.topology()) {
            case "q0" -> queries.passThrough();
            case "q1" -> queries.inEuros();
            case "q2" -> queries.selection();
            case "q3" -> queries.localItems();
            case "q4" -> queries.averageClosingPrices();
            case "q5" -> queries.hotItems();
            case "q7" -> queries.highestBids();
            case "q8" -> queries.newSellers();
            default -> throw new IllegalArgumentException("unknown topology " + job.topology());
        }
    }

    private void passThrough() {
        write(events("bid", true).mapValues(bid -> bidRow(bid)), TEXT);
    }

    private void inEuros() {
        write(events("bid", true).mapValues(bid -> bidRow(bid, BigDecimal.valueOf(bid.price * 908, 3).toString())), TEXT);
    }

    private void selection() {
        write(events("bid", false).filter((key, bid) -> bid.auction % 123 == 0).mapValues(bid -> Event.row(row -> {
            row.writeNumberField("auction", bid.auction);
            row.writeNumberField("price", bid.price);
        })), TEXT);
    }

    private void localItems() {
        KTable<String, String> locals = events("person", false)
                .filter((id, person) -> LOCAL_STATES.contains(person.state))
                .mapValues(person -> String.join("\t", person.name, person.city, person.state))
                .toTable(Materialized.with(TEXT, TEXT));
        write(events("auction", false)
                .filter((id, auction) -> auction.category == 10)
                .mapValues(auction -> auction.seller)
                .toTable(Materialized.with(TEXT, LONG))
                .join(locals, (Long seller) -> seller.toString(), (seller, person) -> person)
                .toStream()
                .mapValues((id, person) -> person == null ? null : Event.row(row -> {
                    String[] texts = person.split("\t");
                    row.writeStringField("name", texts[0]);
                    row.writeStringField("city", texts[1]);
                    row.writeStringField("state", texts[2]);
                    row.writeNumberField("id", Long.parseLong(id));
                })), TEXT);
    }

    private void averageClosingPrices() {
        // The earliest of timestamps makes the table load before the bids flow, as it does in Logmill.
        KTable<String, byte[]> auctions = builder
                .stream(job.input("auction"), Consumed.with(TEXT, BYTES).withTimestampExtractor((record, time) -> 0))
                .mapValues(json -> Event.parse(json, false))
                .mapValues(auction -> Topologies.bytes(auction.category, auction.dateTime, auction.expires))
                .toTable(Materialized.with(TEXT, BYTES));
        write(events("bid", false)
                .map((key, bid) -> KeyValue.pair(Long.toString(bid.auction), Topologies.bytes(bid.price, bid.dateTime)))
                .join(auctions, Nexmark::categoryAndPriceIfInTime, Joined.with(TEXT, BYTES, BYTES))
                .filter((auction, offer) -> offer != null)
                .groupByKey(Grouped.with(TEXT, BYTES))
                .reduce((best, offer) -> at(offer, 1) > at(best, 1) ? offer : best)
                .groupBy((auction, best) -> KeyValue.pair(at(best, 0), at(best, 1)), Grouped.with(LONG, LONG))
                .aggregate(
                        () -> Topologies.bytes(0, 0),
                        (category, price, total) -> Topologies.bytes(at(total, 0) + price, at(total, 1) + 1),
                        (category, price, total) -> Topologies.bytes(at(total, 0) - price, at(total, 1) - 1),
                        Materialized.with(LONG, BYTES))
                .toStream()
                .mapValues((category, total) -> Event.row(row -> {
                    row.writeNumberField("category", category);
                    row.writeNumberField("average", (double) at(total, 0) / at(total, 1));
                })), LONG);
    }

    private static byte[] categoryAndPriceIfInTime(byte[] bid, byte[] auction) {
        boolean inTime = at(auction, 1) <= at(bid, 1) && at(bid, 1) <= at(auction, 2);
        return inTime ? Topologies.bytes(at(auction, 0), at(bid, 0)) : null;
    }

    /** Counts only grow, so a window's leaders follow from the updates, with no join. */
    private void hotItems() {
        writeLeaders(events("bid", false)
                .map((key, bid) -> KeyValue.pair(bid.auction, Topologies.EMPTY))
                .groupByKey(Grouped.with(LONG, BYTES))
                .windowedBy(TUMBLING.advanceBy(Duration.ofSeconds(2)))
                .count()
                .toStream()
                .map((auction, count) -> KeyValue.pair(auction.window().start(), scored(count, Event.row(row -> {
                    row.writeNumberField("auction", auction.key());
                    row.writeNumberField("num", count);
                    row.writeNumberField("window_start", auction.window().start());
                })))));
    }

    private void highestBids() {
        writeLeaders(builder.stream(job.input("bid"), Consumed.with(BYTES, BYTES))
                .process(LeadingBids::new)
                // Unlike process, this always marks the stream for a repartition.
                .selectKey((window, row) -> window));
    }

    /** Passes on only the bids that lead their window in this task. It needs no store: forgetting lets more through. */
    private static final class LeadingBids extends ContextualProcessor<byte[], byte[], Long, byte[]> {
        private final Map<Long, Long> highest = new HashMap<>();

        @Override
        public void process(Record<byte[], byte[]> record) {
            Event bid = Event.parse(record.value(), false);
            long window = bid.dateTime - bid.dateTime % WINDOW.toMillis();
            if (highest.merge(window, bid.price, Math::max) == bid.price) {
                byte[] row = bidRow(Event.parse(record.value(), true));
                context().forward(record.withKey(window).withValue(scored(bid.price, row)));
            }
        }
    }

    private void newSellers() {
        var sellers = events("auction", false)
                .map((id, auction) -> KeyValue.pair(Long.toString(auction.seller), Topologies.EMPTY))
                .groupByKey(Grouped.with(TEXT, BYTES))
                .windowedBy(TUMBLING)
                .count();
        write(events("person", false)
                .mapValues(person -> person.name)
                .groupByKey(Grouped.with(TEXT, TEXT))
                .windowedBy(TUMBLING)
                .reduce((first, again) -> first)
                .join(sellers, (name, auctions) -> name)
                .toStream()
                .map((person, name) -> KeyValue.pair(person.key() + "@" + person.window().start(), Event.row(row -> {
                    row.writeNumberField("id", Long.parseLong(person.key()));
                    row.writeStringField("name", name);
                    row.writeNumberField("window_start", person.window().start());
                }))), TEXT);
    }

    private static byte[] scored(long score, byte[] row) {
        return Topologies.joined(Topologies.bytes(score), row);
    }

    /** Writes, for each window, a JSON array of the rows that have its highest score. */
    private void writeLeaders(KStream<Long, byte[]> scoredRows) {
        write(scoredRows
                .groupByKey(Grouped.with(LONG, BYTES))
                .reduce((best, next) -> {
                    if (at(next, 0) != at(best, 0)) {
                        return at(next, 0) > at(best, 0) ? next : best;
                    }
                    byte[] more = Arrays.copyOfRange(next, Long.BYTES - 1, next.length);
                    more[0] = ',';
                    return Topologies.joined(best, more);
                })
                .toStream()
                .mapValues(best -> {
                    String rows = new String(best, Long.BYTES, best.length - Long.BYTES, StandardCharsets.UTF_8);
                    return ("[" + rows + "]").getBytes(StandardCharsets.UTF_8);
                }), LONG);
    }

    private KStream<String, Event> events(String role, boolean withExtra) {
        return builder.stream(job.input(role), Consumed.with(TEXT, BYTES)).mapValues(json -> Event.parse(json, withExtra));
    }

    private <K> void write(KStream<K, byte[]> rows, Serde<K> keys) {
        rows.to(job.name(), Produced.with(keys, BYTES));
    }

    private static byte[] bidRow(Event bid) {
        return bidRow(bid, Long.toString(bid.price));
    }

    private static byte[] bidRow(Event bid, String price) {
        return Event.row(row -> {
            row.writeNumberField("auction", bid.auction);
            row.writeNumberField("bidder", bid.bidder);
            row.writeFieldName("price");
            row.writeNumber(price);
            row.writeNumberField("date_time", bid.dateTime);
            row.writeStringField("extra", bid.extra);
        });
    }

    private static long at(byte[] numbers, int index) {
        return Topologies.longAt(numbers, index);
    }
}
