"""Kafka as a source and as a sink. It needs the `kafka` extra."""
