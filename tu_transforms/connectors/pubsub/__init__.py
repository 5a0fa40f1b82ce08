"""Pub/Sub as a source and as a sink. It needs the `gcp` extra."""
