"""Opening, building and checking libraries of atlases."""
