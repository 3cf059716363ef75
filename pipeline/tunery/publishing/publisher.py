"""A release from a store: whole or not at all, and the same bytes from the same store."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import duckdb
import pyarrow.parquet as pq

from tunery import __version__
from tunery.comparing.gate import Retime
from tunery.consumers.hipdnn.writing import has_knobs, write_overrides
from tunery.consumers.miopen.base_files import base_files
from tunery.consumers.miopen.parameter_choice import choose_parameters
from tunery.consumers.miopen.writing import write_miopen_files
from tunery.errors import InputError, Refused, log
from tunery.formats.miopen.names import MiopenTarget
from tunery.options.places import DEFAULT_OUT, DEFAULT_STORE
from tunery.options.publishing import PublishOptions
from tunery.publishing.promotion import promote
from tunery.publishing.selection import Folder, Race, Selection, folders
from tunery.release.layout import CURRENT, FORMAT, release_files, write_manifest
from tunery.release.plans import plan_tables, plans_writer
from tunery.store.store import Store, records
from tunery.support.files import StrPath, sha256

# Beyond this limit DuckDB sorts a large database on disk. More threads would need more memory.
_THREADS, _MEMORY_LIMIT = 2, "700MB"


def _gain(races: Sequence[Race], provider: str) -> dict[str, Any] | None:
    """Over the problems whose default ran, by the winners that the library can be made to pick."""
    timed = [
        (race.calls, race.default["time_ms"], row["time_ms"])
        for race in races
        if race.default and race.default["time_ms"]
        for row in [row for row in race.ranked if not (has_knobs(provider) and row["params"])][:1]
    ]
    if not timed:
        return None
    default_ms, tuned_ms = (sum(calls * times[i] for calls, *times in timed) for i in (0, 1))
    return {
        "problems": len(timed),
        "default_ms": default_ms,
        "tuned_ms": tuned_ms,
        "weighted": default_ms / tuned_ms,
        "geomean": geometric_mean(default / tuned for _, default, tuned in timed),
    }


class _Draft:
    """A release that is being written."""

    def __init__(self, root: Path, store: Store, db: duckdb.DuckDBPyConnection, options: PublishOptions) -> None:
        self._root, self._store, self._db, self._options = root, store, db, options
        self._runs: set[str] = set()
        self._reports: list[dict[str, Any]] = []
        self._withheld = 0

    def add_device(self, device: str, own: Sequence[Folder]) -> None:
        before = len(self._reports)
        with plans_writer(self._root / device) as plans:
            for folder in own:
                self._add_folder(Selection(self._db, folder, self._options), plans)
        if len(self._reports) == before:
            shutil.rmtree(self._root / device)

    def _add_folder(self, selection: Selection, plans: pq.ParquetWriter) -> None:
        folder, options = selection.folder, self._options
        races = [race for race in selection.races if race.ranked]
        self._withheld += sum(race.rows[0]["status"] == "ok" for race in selection.races if not race.ranked)
        carried = dict(self._db.execute("SELECT run_id, count(DISTINCT find_key) FROM carried GROUP BY ALL").fetchall())
        if not (races or carried or selection.imported_parameters):
            return
        self._runs |= {*carried, *(race.rows[0]["run_id"] for race in races)}
        self._runs |= {run_id for *_, run_id in selection.imported_parameters}

        path = self._root / folder.device / folder.provider
        path.mkdir()
        measured = [race for race in races if race.rows[0]["source"] == "measured"]
        report: dict[str, Any] = {
            name: getattr(folder, name) for name in ("device", "provider", "build", "method", "facts")
        }
        report |= {
            "measured": len(measured),
            "imported": len(races) - len(measured) + sum(carried.values()),
            "unverified": sum(not race.ranked[0]["checked"] for race in measured),
            "synthetic": folder.synthetic and bool(measured),
            "without_winner": [race.rows[0]["problem_id"] for race in selection.races if not race.ranked],
            "gain": _gain(measured, folder.provider),
        }
        report["overrides"], engines = write_overrides(path, selection.races, folder.provider, options.compact)
        choice = choose_parameters(selection.races)
        target = self._miopen_target(selection)
        assert target.db_name
        base = base_files(self._store, folder, target.db_name, options)
        convert = options.miopen.rocm is not None
        report["databases"] = write_miopen_files(path, selection, choice, base, target, convert=convert)
        for table in plan_tables(selection, choice, engines):
            plans.write_table(table)
        self._reports.append(report)

    def _miopen_target(self, selection: Selection) -> MiopenTarget:
        """What the user has not chosen is as the measured MIOpen has it, or else as the imported files do."""
        folder = selection.folder
        facts = {"db_name": folder.db_name, **folder.facts}
        if self._options.miopen.user and "user_version" not in facts:
            facts["user_version"] = selection.imported_user_version
        target = self._options.miopen.completed(facts)
        if target.user and target.rocm and not target.user_version and folder.provider == "miopen":
            log.warning(
                "%s has no build tag, so AMD's builds of MIOpen will not read it. Give --user-version as it stands "
                "in a file that the target wrote, such as 3_6_0_8d1ae90e",
                target.find_db(facts["db_name"]),
            )
        return target

    def finish(self) -> None:
        """Writes the manifest."""
        if not self._reports:
            held = f"; {self._withheld} problems have only unchecked, synthetic or oversized results" * bool(
                self._withheld
            )
            raise Refused(f"nothing is published: {self._store.path} holds no checked winner{held}")
        query = (
            "SELECT run_id, kind, started_at, inputs FROM runs WHERE run_id IN (SELECT unnest(?)) ORDER BY started_at"
        )
        runs = records(self._db, query, [sorted(self._runs)])
        left_out = ("thresholds", "force", "consumer_options")
        options = {name: value for name, value in asdict(self._options).items() if name not in left_out}
        manifest = {
            "format": FORMAT,
            "tunery_version": __version__,
            "unverified": any(report["unverified"] or report["synthetic"] for report in self._reports),
            "inputs": sorted({name for run in runs for name in run["inputs"]}),
            "runs": runs,
            "options": options | {"bases": [Path(base).name for base in self._options.bases]},
            "folders": self._reports,
            "checksums": {name: sha256(self._root / name) for name in release_files(self._root)},
        }
        write_manifest(self._root, manifest)


def publish_with(store: Store, out: StrPath, options: PublishOptions, retime: Retime | None = None) -> Path:
    out = Path(out)
    out.mkdir(parents=True, exist_ok=True)
    if (out / CURRENT).exists() and not (out / CURRENT).is_symlink():
        raise InputError(f"{out / CURRENT} is in the way: that name is for the link to the current release")
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=out) as staging, store.connect(thorough=True) as db:
        root = Path(staging, "release")
        db.execute("SET threads = ?", [_THREADS])
        db.execute("SET memory_limit = ?", [_MEMORY_LIMIT])
        db.execute("SET temp_directory = ?", [staging])
        draft = _Draft(root, store, db, options)
        for device, own in groupby(folders(db, options), key=lambda folder: folder.device):
            draft.add_device(device, list(own))
        draft.finish()
        db.close()
        return promote(out, root, options, retime)


def publish(*, store: StrPath = DEFAULT_STORE, out: StrPath = DEFAULT_OUT, **options: Any) -> Path:
    """Write a release and, if it passes the gate, make it current. Other keywords are the fields of PublishOptions."""
    return publish_with(Store(store), out, PublishOptions(**options))
