"""Is this record strange? The fit, the detectors and their p-values."""
