"""Finding the columns to watch, their values in a batch, and how much each changes the model's answers."""
