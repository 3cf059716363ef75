"""The commands that ask a store."""

from typing import Annotated

import typer

import tunery
from tunery_flows.cli import options as o
from tunery_flows.cli.output import RowFormat, print_rows

app = typer.Typer()


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="One SELECT. SHOW TABLES lists the views.")],
    store: o.StorePath = o.STORE,
    format: RowFormat = RowFormat.TABLE,
) -> None:
    """Query the store's views."""
    table = tunery.sql(query, store=store)
    print_rows(table.column_names, zip(*(column.to_pylist() for column in table.columns), strict=True), format)
