"""Running an application to collect its problems."""
