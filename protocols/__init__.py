"""The built-in protocols, one to a file."""
