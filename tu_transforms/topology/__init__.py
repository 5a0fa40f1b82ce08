"""Activation graphs, their spanning trees, and distances between diagrams."""
