"""Turns the ordinary `ab` calls made inside `with graph:` into nodes."""
