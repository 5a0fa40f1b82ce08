"""`tu convert`: from a Transformers or timm model to a folder that needs no PyTorch. Only this imports PyTorch."""
