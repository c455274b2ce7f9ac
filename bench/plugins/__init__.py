"""Resolving, labelling and calling methods, verifiers and protocols."""
