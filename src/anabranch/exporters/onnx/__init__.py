"""Writing ONNX models. These modules need the `onnx` package."""
