"""What a sink was sent, read back as raw messages."""
