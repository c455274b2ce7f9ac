"""The only references from the harness to built-in plugins by name."""

# The baseline of every experiment on real scans. It ignores the signature's shape.
FLOOR_METHOD = "blind"

# The fallback under a pairs protocol, if no default verifier has `writers_are_independent`.
PAIRS_VERIFIER = "dichotomy"

# With its first verifier, the default of `verify` and `calibrate` if no model is specified.
VERIFY_METHOD = "any-source"

# The default method of `bench train`.
TRAIN_METHOD = "stroke"
TRAIN_METHOD_WITH_FORGERIES = "stroke-net"  # when many of the learning writers have forgeries
