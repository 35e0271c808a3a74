import static org.apache.spark.sql.functions.col;
import static org.apache.spark.sql.functions.from_json;

import java.io.FileReader;
import java.util.Properties;
import org.apache.spark.sql.SparkSession;

/** Streams JSON from Kafka into an Iceberg table. The argument is a properties file. */
public final class SparkJob {
  public static void main(String[] args) throws Exception {
    Properties settings = new Properties();
    settings.load(new FileReader(args[0]));
    SparkSession.Builder builder = SparkSession.builder();
    var keys = settings.stringPropertyNames();
    keys.stream().filter(k -> k.startsWith("spark.")).forEach(k -> builder.config(k, settings.getProperty(k)));
    SparkSession spark = builder.getOrCreate();

    var source = spark.readStream().format("kafka");
    keys.stream()
        .filter(k -> k.startsWith("source."))
        .forEach(k -> source.option(k.substring("source.".length()), settings.getProperty(k)));
    String table = settings.getProperty("table");
    source
        .load()
        .select(from_json(col("value").cast("string"), spark.table(table).schema()).as("event"))
        .select("event.*")
        .writeStream()
        .format("iceberg")
        .option("checkpointLocation", settings.getProperty("checkpoints"))
        .option("fanout-enabled", settings.getProperty("fanout"))
        .toTable(table)
        .awaitTermination();
  }
}
