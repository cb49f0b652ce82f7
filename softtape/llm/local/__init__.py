"""A frozen model that runs in this process."""
