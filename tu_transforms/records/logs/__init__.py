"""Request logs and change events, in which a line or a message holds several records, or none."""
