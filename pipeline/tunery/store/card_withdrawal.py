"""`tunery withdraw --host`: recording that a card's results are out of use, or that they are back."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

import duckdb

from tunery import __version__
from tunery.errors import InputError, Refused, some_of
from tunery.problems.arguments import as_str
from tunery.runtime.machine import Machine
from tunery.store.barring import CARDS_OF_RACES, apply_card_withdrawals, barred_without_record
from tunery.store.changes import changing
from tunery.store.healing import heal
from tunery.store.lost_rows import WITHDRAWN, Row
from tunery.store.pooling import refresh_pools
from tunery.store.runs import live_runs
from tunery.store.schema import table_of
from tunery.store.store import Store, reading, records
from tunery.store.times import clock_after

_KNOWN_CARDS = f"""
    SELECT host, gpu FROM ({CARDS_OF_RACES}) UNION SELECT host, gpu FROM withdrawn_cards ORDER BY ALL"""
_RUNS_ON_CARD = f"""
    SELECT DISTINCT run_id FROM ({CARDS_OF_RACES})
    WHERE host = $host AND coalesce($gpu = gpu, $gpu IS NULL) AND list_contains($runs, run_id) ORDER BY ALL"""
# Those that overlap the card: a withdrawal without a `gpu` is of the whole host.
_IN_FORCE = "FROM withdrawn_cards WHERE in_force AND host = $host AND coalesce($gpu = gpu, true) ORDER BY until"
_LATEST_ROW = "FROM stored_runs WHERE run_id = ? ORDER BY recorded_at DESC LIMIT 1"


def as_store_time(given: datetime | str) -> datetime:
    """A caller's time as the store has its times: in UTC, which a time without a zone is taken to be in."""
    if not isinstance(given, datetime):
        text = as_str(given, "since")
        try:
            given = datetime.fromisoformat(text)
        except ValueError:
            raise InputError(f"since must be a time such as 2026-12-24 or '2026-12-24 18:30', got {text!r}") from None
    if given.tzinfo is None:
        return given
    return given.astimezone(UTC).replace(tzinfo=None)


def _known_card(db: duckdb.DuckDBPyConnection, card: Machine) -> Machine:
    """The card as the store spells it. Tools differ in the case of a PCI address."""
    known = db.execute(_KNOWN_CARDS).fetchall()
    hosts = list(dict.fromkeys(host for host, _ in known))
    if card.host not in hosts:
        others = f"its hosts are {some_of(hosts)}" if hosts else "none of its results names a host"
        raise InputError(f"the store has no host {card.host!r}; {others}")
    if card.gpu is None:
        return card
    gpus = [gpu for host, gpu in known if host == card.host and gpu is not None]
    for gpu in gpus:
        if gpu.lower() == card.gpu.lower():
            return Machine(card.host, gpu)
    others = f"its cards are {some_of(gpus)}" if gpus else "none of its results names a card"
    raise InputError(f"the host {card.host} has no card {card.gpu!r}; {others}")


def _refuse_if_in_use(db: duckdb.DuckDBPyConnection, store: Store, card: Machine) -> None:
    """Such a run would go on measuring on the card, and its later races would count as those of a repaired one."""
    live = live_runs(store.path)
    if not live:
        return
    users = [run_id for (run_id,) in db.execute(_RUNS_ON_CARD, card._asdict() | {"runs": live}).fetchall()]
    if users:
        raise Refused(f"run {some_of(users)} is still going, and uses {card}; stop it first")


def _new_withdrawal(card: Machine, since: datetime | None, now: datetime, status: str) -> Row:
    """A row of `runs`. It covers the card's races up to its start."""
    if since is not None and since > now:
        raise InputError(
            f"since is in the future: it is now {now:%Y-%m-%d %H:%M} in UTC, which the store's times are in"
        )
    return {
        "run_id": f"{now:%Y%m%d-%H%M%S}-{uuid4().hex[:6]}",
        "kind": "withdraw",
        "status": status,
        "started_at": now,
        "recorded_at": now,
        "inputs": [],
        "settings": json.dumps(card._asdict() | {"since": since}, default=str),
        "tunery_version": __version__,
    }


def _described(withdrawal: dict[str, Any]) -> str:
    card = Machine(withdrawal["host"], withdrawal["gpu"])
    name = str(card) if card.gpu else f"all of {card}"
    return f"{name} since {withdrawal['since']}" if withdrawal["since"] else name


def _undoings(db: duckdb.DuckDBPyConnection, card: Machine, since: datetime | None, now: datetime) -> Sequence[Row]:
    """The rows of `runs` that undo the card's withdrawals, or only those with this `since`."""
    in_force = records(db, _IN_FORCE, card._asdict())
    named = [one for one in in_force if card.gpu in (None, one["gpu"]) and since in (None, one["since"])]
    if in_force and not named:
        others = some_of([_described(one) for one in in_force])
        raise InputError(f"a withdrawal is undone as a whole, and those in force are of {others}")
    if not named and barred_without_record(db):
        return [_new_withdrawal(card, since, now, WITHDRAWN)]
    rows = []
    for withdrawal in named:
        [row] = records(db, _LATEST_ROW, [withdrawal["run_id"]])
        rows.append(row | {"status": WITHDRAWN, "recorded_at": now})
    return rows


def withdraw_card(store: Store, card: Machine, since: datetime | None, *, undo: bool) -> int:
    """Returns the number of results that were taken out of use, or put back."""
    heal(store)
    with changing(store.path) as change:
        with reading(store.path, change.catalog) as db:
            card = _known_card(db, card)
            now = clock_after(db).now()
            if undo:
                rows = _undoings(db, card, since, now)
            else:
                _refuse_if_in_use(db, store, card)
                rows = [_new_withdrawal(card, since, now, "finished")]
        if rows:
            change.add("runs", [table_of("runs", rows)])
        moved = apply_card_withdrawals(change)
        refresh_pools(change)
    return moved
