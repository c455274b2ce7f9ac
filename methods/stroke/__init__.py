"""The method `stroke` and its verifier. See docs/stroke.md."""
