"""Naming the broken column, severity, and accuracy without labels."""
