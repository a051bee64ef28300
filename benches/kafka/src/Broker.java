import java.io.IOException;
import java.io.OutputStream;

/** A Kafka broker that ends when its stdin closes, so that it cannot outlive the benchmark. */
public final class Broker {
    public static void main(String[] arguments) {
        Thread watcher = new Thread(() -> {
            try {
                System.in.transferTo(OutputStream.nullOutputStream());
            } catch (IOException failure) {
                failure.printStackTrace();
            }
            Runtime.getRuntime().halt(1);
        });
        watcher.setDaemon(true);
        watcher.start();
        kafka.Kafka.main(arguments);
    }
}
