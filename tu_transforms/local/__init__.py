"""Following live sources on one machine."""
