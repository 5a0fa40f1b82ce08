"""A run of a monitor, in any mode: its settings, the state that it starts from, and what it saves."""
