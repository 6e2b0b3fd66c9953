import java.io.BufferedReader;
import java.io.FileReader;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/** Runs the statements of a file, one to a line, in a Flink of its own. The other arguments are its settings. */
class RunSql {
    public static void main(String[] arguments) throws Exception {
        Map<String, String> settings = new HashMap<>();
        for (int i = 1; i < arguments.length; i += 2) {
            settings.put(arguments[i], arguments[i + 1]);
        }
        TableEnvironment flink = TableEnvironment.create(Configuration.fromMap(settings));
        try (BufferedReader statements = new BufferedReader(new FileReader(arguments[0]))) {
            for (String statement; (statement = statements.readLine()) != null; ) {
                flink.executeSql(statement).await();
                System.out.println("done");
            }
        }
    }
}
