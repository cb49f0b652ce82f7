"""Score decisions, split their timing into skill and reaction, and give a verdict."""
