"""What monitoring costs beside the model."""
