"""Putting the page together."""

import json
from importlib import resources
from pathlib import Path
from string import Template

from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from tunery import __version__
from tunery.errors import InputError
from tunery.options.places import DEFAULT_STORE
from tunery.report.contents import read_contents
from tunery.report.packing import packed
from tunery.store.store import Store
from tunery.support.files import StrPath, write_lines

DEFAULT_REPORT = "tunery-report.html"
_SCRIPTS = ("data.js", "charts.js", "tables.js", "page.js")


def _asset(name: str) -> str:
    return resources.files("tunery.report").joinpath(name).read_text(encoding="utf-8")


def write_report(*, store: StrPath = DEFAULT_STORE, out: StrPath = DEFAULT_REPORT) -> Path:
    """Write one page that needs no other file and no network, and return its path."""
    path = Path(out)
    if path.is_dir():
        raise InputError(f"{out} is a folder; give the page's name, such as {path / DEFAULT_REPORT}")
    contents = read_contents(Store(store))
    tables = {name: packed(getattr(contents, name)) for name in ("members", "races", "candidates")}
    page = Template(_asset("page.html")).substitute(
        version=__version__,
        style=_asset("page.css"),
        # With no "<" in it, no text can end the script element or open a comment.
        data=json.dumps({"selections": contents.selections, "tables": tables}).replace("<", r"\u003c"),
        plotly=get_plotlyjs(),
        script="\n".join(map(_asset, _SCRIPTS)),
    )
    write_lines(path, [page])
    return path
