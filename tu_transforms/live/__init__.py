"""Following a source on one machine: the window closer, the checkpoint and the outbox."""
