import java.util.concurrent.Callable;

/** Timing, and waiting that cannot last for ever. */
final class Clock {
    private static final long PATIENCE_SECONDS = 180;

    static double secondsSince(long nanoTime) {
        return (System.nanoTime() - nanoTime) / 1e9;
    }

    static void checkPatience(long since, String awaited) {
        if (secondsSince(since) > PATIENCE_SECONDS) {
            throw new IllegalStateException("waited " + PATIENCE_SECONDS + " s for " + awaited);
        }
    }

    static void await(String awaited, Callable<Boolean> condition) throws Exception {
        for (long start = System.nanoTime(); !condition.call(); Thread.sleep(20)) {
            checkPatience(start, awaited);
        }
    }
}
