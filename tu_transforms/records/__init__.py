"""Decoding and validating input into batches."""
