"""Inference of writers and kinds from image paths. An ambiguous layout is an error."""
