"""Code that runs inside an application's Python.

Tunery need not be installed there, so these modules import only each other, and suit Python 3.9. `python_hook` brings
their source to the application.
"""
