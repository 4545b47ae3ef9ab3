"""Teaching a detector typed phrases, from synthesised voices and from the user's recordings."""
