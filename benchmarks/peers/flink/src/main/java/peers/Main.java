package peers;

import static java.util.Map.entry;

import com.alibaba.fastjson2.JSON;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.PrintSink;

/** Runs the job that a file describes, on a cluster inside this process that listens only on loopback. */
public final class Main {
    private static final String LOOPBACK = "127.0.0.1";

    public static void main(String[] arguments) throws Exception {
        Job job = JSON.parseObject(Files.readString(Path.of(arguments[0])), Job.class);
        Configuration settings = Configuration.fromMap(Map.ofEntries(
                entry("state.backend.type", "hashmap"),
                entry("execution.checkpointing.dir", Path.of(job.stateDir()).toUri().toString()),
                entry("execution.checkpointing.min-pause", "10 s"),
                entry("pipeline.object-reuse", "true"),
                entry("pipeline.generic-types", "false"), // so that nothing falls back on Kryo unnoticed
                entry("restart-strategy.type", "none"),
                entry("taskmanager.memory.segment-size", "256 kb"),
                entry("taskmanager.memory.network.min", "256 mb"),
                entry("taskmanager.memory.network.max", "256 mb"),
                entry("io.tmp.dirs", Path.of(job.stateDir()).getParent().toString()),
                entry("web.tmpdir", Path.of(job.stateDir()).getParent().toString()),
                entry("jobmanager.bind-host", LOOPBACK),
                entry("jobmanager.rpc.address", LOOPBACK),
                entry("taskmanager.bind-host", LOOPBACK),
                entry("taskmanager.host", LOOPBACK),
                entry("rest.address", LOOPBACK),
                entry("rest.bind-address", LOOPBACK),
                entry("rest.bind-port", "0")));
        if (job.checkpoints()) {
            settings.setString("execution.checkpointing.interval", "10 s");
        }
        StreamExecutionEnvironment flink = StreamExecutionEnvironment.createLocalEnvironment(job.slots(), settings);
        DataStream<Event> responses = read(flink, job, "responses");
        if (job.full()) {
            responses = responses.union(read(flink, job, "aliases"))
                    .keyBy(event -> event.unit, Types.LONG)
                    .process(new Aliases());
        }
        read(flink, job, "allocations").union(responses)
                .keyBy(event -> event.unit, Types.LONG)
                .process(new Join(job))
                .sinkTo(new PrintSink<>());
        flink.execute();
    }

    private static DataStream<Event> read(StreamExecutionEnvironment flink, Job job, String topic) {
        KafkaSource<Event> source = KafkaSource.<Event>builder()
                .setBootstrapServers(job.bootstrap())
                .setTopics(job.prefix() + "." + topic)
                .setDeserializer(job.schemas().isEmpty() ? new ParseJson(job, topic) : new ParseAvro(job, topic))
                .setProperty("isolation.level", "read_committed")
                .setProperty("max.poll.records", "20000")
                .setProperty("max.partition.fetch.bytes", "4194304")
                .setProperty("receive.buffer.bytes", "-1")
                .setProperty("register.consumer.metrics", "false")
                .build();
        return flink.fromSource(source, WatermarkStrategy.noWatermarks(), topic);
    }
}
