import java.util.Arrays;
import kafka.tools.StorageTool;

/** Formats several brokers' storage in one JVM. The arguments are the cluster's id and the brokers' files. */
public final class Format {
    public static void main(String[] arguments) {
        for (String file : Arrays.copyOfRange(arguments, 1, arguments.length)) {
            int status = StorageTool.execute(new String[] {"format", "-t", arguments[0], "-c", file}, System.err);
            if (status != 0) {
                System.exit(status);
            }
        }
    }
}
