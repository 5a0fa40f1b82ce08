"""Avro and Protobuf messages, read by the schemas in a registry."""
