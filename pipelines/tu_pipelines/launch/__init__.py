"""Checking the input and Beam's options, and starting a pipeline."""
