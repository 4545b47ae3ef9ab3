"""Text files, tokenisers and vocabularies."""
