"""Format versions, atomic writes, downloads, run folders and the table reader. No torch here."""
