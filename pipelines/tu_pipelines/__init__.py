"""The applications behind the `tu` command."""
