"""New kinds of record in texts, images and vectors."""
