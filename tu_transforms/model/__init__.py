"""What any model gives: its layers, their inputs and its prediction, after a self-check."""
