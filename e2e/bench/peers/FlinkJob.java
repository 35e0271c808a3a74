import java.io.FileReader;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.formats.common.TimestampFormat;
import org.apache.flink.formats.json.JsonParserRowDataDeserializationSchema;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.flink.CatalogLoader;
import org.apache.iceberg.flink.FlinkSchemaUtil;
import org.apache.iceberg.flink.TableLoader;
import org.apache.iceberg.flink.sink.FlinkSink;

/** Streams JSON from Kafka into an Iceberg table. The argument is a properties file. */
public final class FlinkJob {
  public static void main(String[] args) throws Exception {
    Properties settings = load(args[0]);

    var catalog =
        CatalogLoader.custom(
            settings.getProperty("catalog"),
            section(settings, "catalog."),
            new org.apache.hadoop.conf.Configuration(),
            "org.apache.iceberg.jdbc.JdbcCatalog");
    var table = TableLoader.fromCatalog(catalog, TableIdentifier.parse(settings.getProperty("table")));
    table.open();
    var row = FlinkSchemaUtil.convert(table.loadTable().schema());

    Properties kafka = new Properties();
    kafka.putAll(section(settings, "kafka."));
    var source =
        KafkaSource.<RowData>builder()
            .setProperties(kafka)
            .setTopics(settings.getProperty("topic"))
            .setValueOnlyDeserializer(
                new JsonParserRowDataDeserializationSchema(
                    row, InternalTypeInfo.of(row), false, false, TimestampFormat.ISO_8601))
            .build();

    var flink = StreamExecutionEnvironment.createLocalEnvironment(Configuration.fromMap(section(settings, "flink.")));
    var rows = flink.fromSource(source, WatermarkStrategy.noWatermarks(), "kafka").uid("kafka");
    FlinkSink.forRowData(rows).tableLoader(table).uidPrefix("iceberg").append();
    flink.execute();
  }

  static Properties load(String path) throws IOException {
    Properties settings = new Properties();
    settings.load(new FileReader(path));
    return settings;
  }

  static Map<String, String> section(Properties settings, String prefix) {
    Map<String, String> section = new HashMap<>();
    for (String key : settings.stringPropertyNames()) {
      if (key.startsWith(prefix)) {
        section.put(key.substring(prefix.length()), settings.getProperty(key));
      }
    }
    return section;
  }
}
