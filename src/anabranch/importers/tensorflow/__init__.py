"""TensorFlow's files, ops and state."""
