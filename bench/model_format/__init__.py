"""The stored form of a saved model. No other package knows its file names, keys or versions."""
