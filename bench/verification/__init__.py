"""Training and calibrating a model, and verifying a writer's signatures with it."""
