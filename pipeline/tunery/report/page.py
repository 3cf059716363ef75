"""Putting the report together as one HTML file, with its data, styles and scripts inside it."""

import json
from importlib import resources
from pathlib import Path
from string import Template

from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from tunery import __version__
from tunery.errors import InputError
from tunery.options.places import DEFAULT_STORE
from tunery.report.contents import Contents, read_contents
from tunery.report.packing import packed, packed_json
from tunery.store.store import Store
from tunery.support.files import StrPath, write_lines

DEFAULT_REPORT = "tunery-report.html"
_STYLES = ("page.css", "charts.css", "tables.css")
# They are joined into one script, so each may use what those before it define.
_SCRIPTS = (
    "data.js",
    "formatting.js",
    "elements.js",
    "address.js",
    "selection.js",
    "terms.js",
    "search.js",
    "filters.js",
    "csv.js",
    "columns.js",
    "table.js",
    "problems.js",
    "solvers.js",
    "bars.js",
    "charts.js",
    "roofline.js",
    "history.js",
    "headline.js",
    "page.js",
)


def _asset(name: str) -> str:
    return resources.files("tunery.report.browser").joinpath(name).read_text(encoding="utf-8")


def _embedded_data(contents: Contents) -> str:
    """The JSON that `page.js` reads. Every text of a user's is in Base64, so none can end the script element."""
    tables = {
        "members": packed(contents.members),
        "races": packed(contents.races),
        "candidates": packed(contents.candidates),
        "predicted": packed(contents.predicted),
        "untimed": packed(contents.untimed),
        "changes": packed(contents.changes),
    }
    overview = {"summaries": contents.selections, "versions": contents.versions}
    return json.dumps({"overview": packed_json(overview), "tables": tables})


def write_report(
    *, store: StrPath = DEFAULT_STORE, out: StrPath = DEFAULT_REPORT, releases: StrPath | None = None
) -> Path:
    """Write a report of a store's results as one HTML page, which needs no other file and no network.

    For each device, provider and workload, it shows the gain over the defaults, which solvers win, where the time
    goes, every race with its candidates, and how times and winners have changed across builds and releases.

    Args:
        store: The store's folder. It is only read.
        out: The file to write or replace. Its folder is made if it does not exist.
        releases: The folder of releases whose history is shown. By default `tunery-releases`, if it is there.

    Returns:
        The path of the page.

    Raises:
        InputError: `store` is not a store or holds no result, `out` is a folder, or `releases` holds no release.
        TuneryError: The store has a newer format than this Tunery reads.
    """
    path = Path(out)
    if path.is_dir():
        raise InputError(f"{out} is a folder; give the page's name, such as {path / DEFAULT_REPORT}")
    contents = read_contents(Store(store), releases)
    page = Template(_asset("page.html")).substitute(
        version=__version__,
        style="\n".join(_asset(name) for name in _STYLES),
        help=_asset("help.html"),
        data=_embedded_data(contents),
        plotly=get_plotlyjs(),
        script="\n".join(_asset(name) for name in _SCRIPTS),
    )
    write_lines(path, [page])
    return path
