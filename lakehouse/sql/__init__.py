"""SQL as text: parses and checks it, cuts parts out of it and breaks its ties. Pure."""
