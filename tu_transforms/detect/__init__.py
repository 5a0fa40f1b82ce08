"""Record scores, window summaries and tests, alarm states. Arrays in, arrays out."""
