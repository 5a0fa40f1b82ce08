"""The measures that detectors are made of."""
