"""The commands that write and check releases."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, fields
from pathlib import Path
from typing import Annotated, NamedTuple

import typer
from typer import Argument, Option

import tunery
from tunery.errors import Refused, log
from tunery.options.publishing import PublishOptions, Thresholds
from tunery.support.quantities import format_share
from tunery_flows.cli.flags import with_option_flags
from tunery_flows.cli.output import RowFormat, print_rows, print_table
from tunery_flows.cli.parameters import (
    OUT,
    STORE,
    LibraryFlags,
    OutPath,
    ProviderSettings,
    ReleasePath,
    RowFormatFlag,
    StorePath,
)

app = typer.Typer()
_ROWS_SHOWN_PER_VERDICT = 50
KnowingStore = Annotated[
    Path | None,
    Option(metavar="DIR", help=f"Name the candidates that this store has found wrong.  [default: {STORE}, if any]"),
]


def _store_or_default(store: Path | None) -> Path | None:
    from tunery.store.catalog import CATALOG

    if store is None and (STORE / CATALOG).exists():
        return STORE
    return store


@app.command()
@with_option_flags
def publish(*, store: StorePath = STORE, out: OutPath = OUT, options: PublishOptions) -> None:
    """Write a release from the store and, unless it is worse than the current one, make it current."""
    from tunery.publishing.publisher import publish_with
    from tunery.release.folders import folder_summary
    from tunery.release.manifest import read_manifest

    release = publish_with(tunery.open_store(store), out, options)
    for folder in read_manifest(release)["folders"]:
        log.info("%s", folder_summary(folder))
    print(release)


@app.command()
@with_option_flags
def verify(
    release: ReleasePath,
    settings: ProviderSettings,
    libraries: LibraryFlags,
    live: Annotated[bool, Option("--live", help="Also ask the installed libraries what they pick.")] = False,
    store: KnowingStore = None,
) -> None:
    """Check a release's checksums, and replay its files as their consumers would."""
    faults = tunery.verify(release, live=live, settings=libraries.added_to(settings), store=_store_or_default(store))
    for fault in faults:
        print(fault)
    if faults:
        raise Refused(f"{release} is not sound")
    log.info("%s is sound", release)


class _DiffRow(NamedTuple):
    """What `tunery diff` prints of one difference."""

    verdict: str
    device: str | None
    provider: str | None
    problem_id: str | None
    key: str | None
    old_winner: str | None
    new_winner: str | None
    old_ms: float | None
    new_ms: float | None
    ratio: float | None


def _diff_row(difference: "tunery.Difference") -> _DiffRow:
    old = difference.old
    new = difference.new
    return _DiffRow(
        verdict=difference.verdict,
        device=difference.device,
        provider=difference.provider,
        problem_id=difference.problem_id,
        key=difference.key,
        old_winner=str(old) if old else None,
        new_winner=str(new) if new else None,
        old_ms=old.time_ms if old else None,
        new_ms=new.time_ms if new else None,
        ratio=difference.ratio,
    )


def _print_diff_table(rows: Sequence[_DiffRow]) -> None:
    """Only the first rows of each verdict, and only the columns that have a value in those."""
    shown = []
    seen: Counter[str] = Counter()
    for row in rows:
        seen[row.verdict] += 1
        if seen[row.verdict] <= _ROWS_SHOWN_PER_VERDICT:
            shown.append(row)

    columns = []
    for column in _DiffRow._fields:
        if any(getattr(row, column) is not None for row in shown):
            columns.append(column)
    cells = []
    for row in shown:
        cells.append([getattr(row, column) for column in columns])
    print_table(columns, cells)
    if len(shown) < len(rows):
        log.info("%d more rows are shown by --format csv or json", len(rows) - len(shown))


@app.command()
@with_option_flags
def diff(
    old: Annotated[str, Argument(help="A release, or a library's file such as a find-db.")],
    new: Annotated[str, Argument(help="Another of that kind.")],
    thresholds: Thresholds,
    output_format: RowFormatFlag = RowFormat.TABLE,
) -> None:
    """List changed winners, lost coverage, and faster, slower or inconclusive problems. Exit with 1 on a regression."""
    found = tunery.diff(old, new, thresholds)
    rows = [_diff_row(difference) for difference in found.differences]
    if output_format is not RowFormat.TABLE:
        print_rows(_DiffRow._fields, rows, output_format)
    elif rows:
        _print_diff_table(rows)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in found.counts.items())
    log.info("Of %d problems: %s", found.compared, counts)
    log.info(
        "Thresholds: %s beyond the noise with samples, %s without",
        format_share(thresholds.sampled),
        format_share(thresholds.unsampled),
    )
    if found.regressions:
        raise typer.Exit(1)


@app.command()
def releases(out: OutPath = OUT, output_format: RowFormatFlag = RowFormat.TABLE) -> None:
    """List a folder's releases, the oldest first."""
    header = [field.name for field in fields(tunery.Listed)]
    rows = [astuple(release) for release in tunery.releases(out)]
    print_rows(header, rows, output_format)


@app.command()
def rollback(
    release: Annotated[str | None, Argument(help="[default: the one before the current one]")] = None,
    out: OutPath = OUT,
    store: KnowingStore = None,
) -> None:
    """Make an earlier release current, and print its folder."""
    from tunery.comparing.wrong_holdings import warn_of_wrong_holdings

    folder = tunery.rollback(release, out=out)
    print(folder)
    store = _store_or_default(store)
    if store:
        warn_of_wrong_holdings(folder, tunery.open_store(store))
