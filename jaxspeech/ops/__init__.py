"""Tuned primitives, each beside the plain twin that defines its result."""
