"""Models in ONNX, on ONNX Runtime. Nothing here imports TensorFlow."""
