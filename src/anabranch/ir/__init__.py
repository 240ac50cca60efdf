"""The intermediate representation: types, graph, verifier and printer."""
