"""Watching each input column: its cells, its test, and what is said about it."""
