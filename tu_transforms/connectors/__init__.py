"""The outside systems that records come from and events go to."""
