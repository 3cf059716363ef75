"""Problem sets of well-known models, one TOML file each."""
