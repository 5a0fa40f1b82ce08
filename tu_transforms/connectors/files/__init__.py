"""Files as an input, as a live source, and as a sink."""
