"""The options of tuning and publishing. Each is declared once, for Python, the command line and campaigns.

To add one, add a field as `tunery.support.declarations` shows. A field of TuneOptions or PublishOptions itself also
needs its name and type in the TypedDict beside it, for type checkers.

The command line imports this package as it starts, so nothing here may import NumPy, DuckDB, Arrow, Ray, Prefect or
pydantic.
"""
