"""One module for each subcommand of `run.py`."""
