"""One module per command: its `Options`, and a `run` that wires the parts together."""
