"""`tu convert`: from a Transformers or timm model to a folder that needs no PyTorch. Only this imports PyTorch."""

import os

import tu_transforms.model.onnx  # noqa: F401 (It turns off ONNX Runtime's telemetry, and PyTorch may load that first.)

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # The hub's client reads it as it loads.
