"""Hashes of pixels, parameters and code, which decide whether a result can be reused."""
