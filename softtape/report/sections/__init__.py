"""What the reports say: each module turns results into blocks."""
