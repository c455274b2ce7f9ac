"""The built-in methods, one per module or package. `common` holds shared code."""
