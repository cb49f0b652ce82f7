"""Read a log as the account that it describes. `reading.py` takes the steps in order."""
