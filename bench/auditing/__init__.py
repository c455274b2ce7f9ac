"""Dataset audits: counts, duplicates, label conflicts and shortcuts."""
