import com.mongodb.MongoException;
import com.mongodb.client.MongoClients;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import org.bson.BsonDocument;
import org.bson.json.JsonMode;
import org.bson.json.JsonWriterSettings;

/** Runs each line of its input, which is a database's name and a command, and prints the answer. */
public class Mongo {
    public static void main(String[] arguments) {
        var client = MongoClients.create(arguments[0]);
        var settings = JsonWriterSettings.builder().outputMode(JsonMode.EXTENDED).build();
        new BufferedReader(new InputStreamReader(System.in)).lines().forEach(line -> {
            String[] parts = line.split(" ", 2);
            try {
                var database = client.getDatabase(parts[0]);
                System.out.println(database.runCommand(BsonDocument.parse(parts[1]), BsonDocument.class).toJson(settings));
            } catch (MongoException error) {
                System.out.println(new org.bson.Document("error", error.getMessage()).toJson());
            }
        });
    }
}
