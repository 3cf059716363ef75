"""Scripts, pasted terminals and Markdown, read as a shell would read them. Nothing is run."""
