"""Minute bars: readers, the exchange grid, date splits and the simulator."""
