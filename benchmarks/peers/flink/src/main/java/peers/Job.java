package peers;

import java.io.Serializable;
import java.util.List;
import java.util.Map;

/**
 * The file that the benchmark hands to Flink. By topic, {@code fields} maps each dotted path to its role, and
 * {@code schemas} holds Avro's schemas. {@code names} lists the values that each role may have.
 */
public record Job(
        String bootstrap,
        String prefix,
        String stateDir,
        int slots,
        boolean checkpoints,
        boolean full,
        long windowMs,
        long censorMs,
        Map<String, List<String>> names,
        Map<String, Map<String, String>> fields,
        Map<String, String> schemas) implements Serializable {}
