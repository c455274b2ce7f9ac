"""Process-level services: the worker pool, resource limits, the cache and progress."""
