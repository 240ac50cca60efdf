"""Programs and dataflow graphs as GraphDefs that TensorFlow runs."""
