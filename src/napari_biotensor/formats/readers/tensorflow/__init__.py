"""TensorFlow tensor bundles."""
