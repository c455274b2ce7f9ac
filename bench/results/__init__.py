"""Identifying, writing and reading stored results. docs/results.md specifies the formats."""
