import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.TreeMap;
import java.util.UUID;

/** Runs Debezium's engine, and lands each batch of changes as one file of JSON Lines for each table. */
public class Capture {
    /** Takes the file of Debezium's properties, and the landing folder. */
    public static void main(String[] arguments) throws IOException {
        Properties properties = new Properties();
        try (var reader = Files.newBufferedReader(Path.of(arguments[0]))) {
            properties.load(reader);
        }
        Path landing = Path.of(arguments[1]);
        DebeziumEngine.create(Json.class)
                .using(properties)
                .notifying((List<ChangeEvent<String, String>> events, DebeziumEngine.RecordCommitter<ChangeEvent<String, String>> committer) -> {
                    Map<String, List<String>> byTopic = new TreeMap<>();
                    for (var event : events) {
                        byTopic.computeIfAbsent(event.destination(), topic -> new ArrayList<>()).add(String.valueOf(event.value()));
                    }
                    byTopic.forEach((topic, lines) -> land(landing.resolve(topic), lines));
                    // Only now may PostgreSQL forget them. After a crash before this, they land again, as copies.
                    for (var event : events) {
                        committer.markProcessed(event);
                    }
                    committer.markBatchFinished();
                })
                .using((boolean success, String message, Throwable error) -> {
                    System.err.println(message);
                    Runtime.getRuntime().halt(success ? 0 : 1);
                })
                .build()
                .run();
    }

    /** Writes under a hidden name and then renames, so that no half of a file is ever read. */
    private static void land(Path folder, List<String> lines) {
        String name = System.currentTimeMillis() + "-" + UUID.randomUUID() + ".jsonl";
        try {
            Path hidden = Files.write(Files.createDirectories(folder).resolve("." + name), lines);
            try (var channel = FileChannel.open(hidden, StandardOpenOption.WRITE)) {
                channel.force(true);
            }
            Files.move(hidden, folder.resolve(name), StandardCopyOption.ATOMIC_MOVE);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
