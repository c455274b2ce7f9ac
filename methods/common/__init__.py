"""Code that several built-in methods share."""
