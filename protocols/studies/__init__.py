"""The built-in studies: each TOML file here runs as `bench run --study NAME`."""
