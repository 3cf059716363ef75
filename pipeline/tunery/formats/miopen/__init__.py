"""MIOpen: driver commands, keys, databases and Fin output."""
