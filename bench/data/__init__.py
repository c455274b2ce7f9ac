"""Dataset loading: from a directory of scans to a manifest and its pixels."""
