"""Files, stored formats and message streams."""
