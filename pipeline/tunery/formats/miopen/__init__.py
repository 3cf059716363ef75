"""MIOpen: driver commands, logs, keys, databases and Fin output."""
