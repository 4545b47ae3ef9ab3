"""Data sets, as Grain sources of batches."""
