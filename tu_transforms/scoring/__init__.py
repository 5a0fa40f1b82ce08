"""A model and a reference together."""
