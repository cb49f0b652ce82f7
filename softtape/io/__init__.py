"""Format versions, atomic writes and run folders. No torch here."""
