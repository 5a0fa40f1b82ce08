"""Models in ONNX, on ONNX Runtime. Nothing here imports TensorFlow."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it as it loads.
