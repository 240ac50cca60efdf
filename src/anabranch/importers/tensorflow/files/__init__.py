"""Reading GraphDefs, SavedModels and checkpoints."""
