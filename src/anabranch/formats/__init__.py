"""TensorFlow's files and ops, and export."""
