"""Tables as people save them: archives, text, Parquet, times and numbers. No bars here."""
