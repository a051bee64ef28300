import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;

/** A person, auction or bid of Nexmark. JSON is read and written as a stream, with no tree and no reflection. */
final class Event {
    private static final JsonFactory JSON = new JsonFactory();

    long id;
    long auction;
    long bidder;
    long price;
    long seller;
    long category;
    long dateTime;
    long expires;
    String name;
    String city;
    String state;
    String extra;

    interface Columns {
        void write(JsonGenerator row) throws IOException;
    }

    /** The longest text, extra, is passed over unless it is wanted. */
    static Event parse(byte[] json, boolean withExtra) {
        Event event = new Event();
        try (JsonParser parser = JSON.createParser(json)) {
            parser.nextToken();
            for (String field; (field = parser.nextFieldName()) != null; ) {
                parser.nextToken();
                switch (field) {
                    case "id" -> event.id = parser.getLongValue();
                    case "auction" -> event.auction = parser.getLongValue();
                    case "bidder" -> event.bidder = parser.getLongValue();
                    case "price" -> event.price = parser.getLongValue();
                    case "seller" -> event.seller = parser.getLongValue();
                    case "category" -> event.category = parser.getLongValue();
                    case "date_time" -> event.dateTime = parser.getLongValue();
                    case "expires" -> event.expires = parser.getLongValue();
                    case "name" -> event.name = parser.getText();
                    case "city" -> event.city = parser.getText();
                    case "state" -> event.state = parser.getText();
                    case "extra" -> event.extra = withExtra ? parser.getText() : null;
                    default -> parser.skipChildren();
                }
            }
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
        return event;
    }

    static byte[] row(Columns columns) {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream(192);
        try (JsonGenerator row = JSON.createGenerator(bytes)) {
            row.writeStartObject();
            columns.write(row);
            row.writeEndObject();
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
        return bytes.toByteArray();
    }
}
