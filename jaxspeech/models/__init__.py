"""Models as pure functions. None of them knows of flags, files or meshes."""
