"""Translation from parallel text."""
