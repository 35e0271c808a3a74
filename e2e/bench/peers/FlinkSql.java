import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;

/** Runs Flink SQL. The arguments are FlinkJob's properties file and a script whose statements end with a semicolon. */
public final class FlinkSql {
  public static void main(String[] args) throws Exception {
    var settings = Configuration.fromMap(FlinkJob.section(FlinkJob.load(args[0]), "flink."));
    var tables = StreamTableEnvironment.create(StreamExecutionEnvironment.createLocalEnvironment(settings));
    for (String statement : Files.readString(Path.of(args[1])).strip().split(";")) {
      tables.executeSql(statement).await();
    }
  }
}
