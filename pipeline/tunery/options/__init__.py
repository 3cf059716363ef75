"""The options of tuning and publishing. Each is declared once, for Python, the command line and campaigns."""
