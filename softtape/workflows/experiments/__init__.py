"""A study as an experiment: its variants, its runs and their folders, and running their stages."""
