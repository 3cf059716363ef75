"""Reading problems from what the user names: files, folders and data sets."""
