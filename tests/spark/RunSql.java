import java.nio.charset.StandardCharsets;
import org.apache.spark.sql.SparkSession;

/** Runs the SQL statements on standard input, each of which ends its line with a semicolon. */
public class RunSql {
  public static void main(String[] arguments) throws Exception {
    SparkSession spark = SparkSession.builder().getOrCreate();
    spark.sparkContext().setLogLevel("ERROR");
    for (String statement : new String(System.in.readAllBytes(), StandardCharsets.UTF_8).split(";\n")) {
      if (!statement.isBlank()) spark.sql(statement).collect();
    }
    spark.stop();
  }
}
