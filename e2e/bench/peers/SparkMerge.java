import static org.apache.spark.sql.functions.col;
import static org.apache.spark.sql.functions.from_json;
import static org.apache.spark.sql.functions.row_number;

import java.io.FileReader;
import java.util.Properties;
import org.apache.spark.api.java.function.VoidFunction2;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.expressions.Window;

/**
 * Upserts JSON from Kafka into an Iceberg table by its id, and prints the CPU and time used so far after
 * each batch. The arguments are a properties file, the most batches, and the seconds after which it
 * starts no other once it has done two.
 */
public final class SparkMerge {
  public static void main(String[] args) throws Exception {
    long began = System.nanoTime();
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
    spark.sql("ALTER TABLE " + table + " SET TBLPROPERTIES (" + settings.getProperty("properties") + ")");

    VoidFunction2<Dataset<Row>, Long> merge =
        (batch, number) -> {
          // An id keeps to one Kafka partition, so its highest offset is its last record.
          batch
              .withColumn("age", row_number().over(Window.partitionBy("id").orderBy(col("offset").desc())))
              .where("age = 1")
              .drop("age", "offset")
              .createOrReplaceTempView("changes");
          batch
              .sparkSession()
              .sql(
                  "MERGE INTO " + table + " t USING changes c ON t.id = c.id"
                      + " WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *");
          double cpu = ProcessHandle.current().info().totalCpuDuration().orElseThrow().toMillis() / 1000.0;
          double seconds = (System.nanoTime() - began) / 1e9;
          System.out.println("batch cpu=" + cpu + " seconds=" + seconds);
          if (number + 1 == Long.parseLong(args[1]) || number > 0 && seconds > Double.parseDouble(args[2])) {
            Runtime.getRuntime().halt(0);
          }
        };
    source
        .load()
        .select(col("offset"), from_json(col("value").cast("string"), spark.table(table).schema()).as("event"))
        .select("offset", "event.*")
        .writeStream()
        .option("checkpointLocation", settings.getProperty("checkpoints"))
        .foreachBatch(merge)
        .start()
        .awaitTermination();
  }
}
