"""Webhooks and Alertmanager as sinks."""
