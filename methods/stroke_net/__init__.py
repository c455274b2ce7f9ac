"""`stroke-net`: `stroke` with cues that are learned from forgeries. See docs/stroke-net.md."""
