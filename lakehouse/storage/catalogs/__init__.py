"""Opens each sort of catalog, and loads and creates its tables."""
