"""Models that other people trained."""
