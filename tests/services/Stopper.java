/** Stops the Spark in whose process it is called, as Spark itself does after a fatal error. */
public class Stopper {
    public static String stop() {
        new Thread(() -> org.apache.spark.SparkContext.getOrCreate().stop()).start();
        return "stopping";
    }
}
