import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Copies records between a topic and a file, whose format is described in src/record_file.rs. */
final class RecordFile {
    private static final int BUFFER_BYTES = 1 << 20;

    static void load(Clients clients, String topic, Path path) throws IOException {
        try (var file = new DataInputStream(new BufferedInputStream(Files.newInputStream(path), BUFFER_BYTES));
                var producer = clients.producerFor(topic)) {
            for (byte[] first; (first = file.readNBytes(Integer.BYTES)).length > 0; ) {
                int partition = ByteBuffer.wrap(first).getInt();
                producer.send(new ProducerRecord<>(topic, partition, file.readLong(), read(file), read(file)), Clients.MUST_SUCCEED);
            }
            producer.flush();
        }
    }

    static void dump(Clients clients, Topics topics, String topic, Path path) throws Exception {
        var ends = topics.settledEnds(topic);
        try (var file = new DataOutputStream(new BufferedOutputStream(Files.newOutputStream(path), BUFFER_BYTES));
                var consumer = clients.consumerOf(topic)) {
            for (long start = System.nanoTime(); !Clients.hasReached(consumer, ends); ) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    file.writeInt(record.partition());
                    file.writeLong(record.timestamp());
                    write(file, record.key());
                    write(file, record.value());
                }
                Clock.checkPatience(start, "the end of " + topic);
            }
        }
    }

    private static byte[] read(DataInputStream file) throws IOException {
        int length = file.readInt();
        return length < 0 ? null : file.readNBytes(length);
    }

    private static void write(DataOutputStream file, byte[] field) throws IOException {
        file.writeInt(field == null ? -1 : field.length);
        if (field != null) {
            file.write(field);
        }
    }
}
