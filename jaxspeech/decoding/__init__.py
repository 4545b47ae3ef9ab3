"""Searching and sampling on the device."""
