"""The markup, styles and scripts that `page.py` puts into a report."""
