"""ONNX initializers and tensor files."""
