"""Registration: find the ink and the rotation in a scan that best match a writer's references.

It uses no model, so it serves the built-in rule and every saved model. docs/pages.md describes it.
"""
