"""From Python to the IR: `function`, the public transforms and `Builder`."""
