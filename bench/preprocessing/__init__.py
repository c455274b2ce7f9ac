"""Preprocessing: from a scanned or photographed page to the signature alone on clean paper.

docs/pages.md describes each step and its limits.
"""
