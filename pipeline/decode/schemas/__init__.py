"""Records that were written with a Schema Registry: Avro, Protobuf and JSON Schema. Each becomes a line of JSON.

A schema is laid out as a table of nodes. By it, the format's kernel reads records into chains of values, and the
writer spells those out.
"""
