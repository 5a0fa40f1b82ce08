"""Where alerts and flags are sent."""
