"""Readers of the original programs' checkpoints."""
