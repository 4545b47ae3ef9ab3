"""Scripts that take the original programs' command lines, and benchmarks."""
