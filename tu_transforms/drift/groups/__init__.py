"""New kinds of record: those that lie closer to one another than to the reference."""
