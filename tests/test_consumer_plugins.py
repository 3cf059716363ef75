"""Consumers other than ours: what they import, and what happens when one is broken."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import tunery
from helpers import MI210, conv, query, record
from tunery.consumers import (
    Collector,
    Consumer,
    ImportedTime,
    LineWatcher,
    Notation,
    Pick,
    Ranking,
    Reader,
    ReleaseFiles,
    ResultSet,
    Written,
)
from tunery.consumers import registry as consumer_registry
from tunery.inputs.registry import known_readers
from tunery.problems.conv import Conv
from tunery.support.plugins import PluginGroup

MIOPEN_LINE = "MIOpen(HIP): Command [LogCmdConvolution] MIOpenDriver conv -n 2 -c 4 -H 8 -W 8 -k 4 -y 1 -x 1 -F 1"


def fail(*arguments, **keywords):
    raise RuntimeError("boom")


class ZedReader(Reader):
    title = "a Zed file"
    holds_results = True

    def recognises(self, file, head):
        return head.startswith(b"zed")

    def problems(self, file, diagnostics):
        return [(conv(), 0)]


class ZedFiles(ReleaseFiles):
    def look_up(self, problem):
        solver = json.loads((self.folder.path / "zed.json").read_text()).get(problem.id)
        return Pick(solver) if solver else None

    def variables(self, writable_folder):
        return {"ZED": str(self.folder.path)}


class ZedCollector(Collector):
    def variables(self):
        return {}

    def entries(self, diagnostics):
        return []

    def new_filter(self, *, is_file):
        return LineWatcher(self.watch)

    def watch(self, lines):
        pass


class ZedConsumer(Consumer):
    title = "Zed"
    readers = (ZedReader(),)
    notations = (Notation("zed-key", write=lambda problem: ZedConsumer.key(problem), is_key=True),)
    report = {}  # noqa: RUF012

    @staticmethod
    def key(problem):
        return f"zed:{problem.id}"

    def write(self, draft):
        winners = {race.problem_id: race.ranked[0] for race in draft.races}
        solvers = {problem_id: winner.candidate.solver for problem_id, winner in winners.items()}
        (draft.path / "zed.json").write_text(json.dumps(solvers))
        return Written(list(winners.values()), self.report)

    def open(self, folder):
        return ZedFiles(folder)

    def collector(self, scratch):
        return ZedCollector()

    def imported_results(self, files, device, diagnostics):
        rankings = [Ranking(shape, [ImportedTime("Theirs", 1.0)]) for shape in (conv(), Conv.of(conv(k=8)))]
        sources = [file.source for file in files]
        place = {"device": MI210, "provider": "zed", "consumers": ["zed"]}
        return [ResultSet(engine="zed", kind="zed", files=sources, rankings=rankings, **place)]


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    folder = tmp_path / "site/zed-1.dist-info"
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text("Name: zed\nVersion: 1\n")
    (folder / "entry_points.txt").write_text(
        f"[tunery.consumers]\nzed = {__name__}:ZedConsumer\n[tunery.inputs]\n[other]\nplain = builtins:dict\n"
    )
    monkeypatch.syspath_prepend(folder.parent)
    caches = [consumer_registry.installed_consumers, consumer_registry.notations, known_readers]
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


def record_for_zed():
    record({conv(): {"Ours": 2.0}}, provider="zed", consumers=["zed"])


def import_zed_file():
    Path("results.zed").write_text("zed")
    tunery.import_files("results.zed")


def test_a_measured_race_replaces_an_import_that_came_without_keys():
    record_for_zed()
    import_zed_file()
    assert query("SELECT solver FROM best ORDER BY solver") == [("Ours",), ("Theirs",)]
    release = tunery.publish()
    assert json.loads((release / "mi210/zed/zed.json").read_text()) == {conv().id: "Ours", conv(k=8).id: "Theirs"}
    assert tunery.verify(release) == []


def test_imported_races_are_replayed_before_they_are_published(monkeypatch):
    import_zed_file()
    monkeypatch.setattr(ZedFiles, "look_up", lambda self, problem: None)
    with pytest.raises(tunery.Refused, match="Zed would pick nothing"):
        tunery.publish()


@pytest.mark.parametrize("broken, name", [(ZedConsumer, "write"), (ZedConsumer, "open"), (ZedFiles, "look_up")])
def test_a_failure_in_publishing_names_the_consumer(monkeypatch, broken, name):
    record_for_zed()
    monkeypatch.setattr(broken, name, fail)
    with pytest.raises(tunery.TuneryError, match=r"the consumer zed failed: RuntimeError\('boom'\) at test_consumer"):
        tunery.publish()
    assert not Path("tunery-releases/current").exists()


@pytest.mark.parametrize("value", [{"a", "b"}, np.int64(1), float("nan")])
def test_a_report_must_be_json(monkeypatch, value):
    record_for_zed()
    monkeypatch.setattr(ZedConsumer, "report", {"rows": value})
    with pytest.raises(tunery.TuneryError, match=r"the consumer zed failed: .*JSON"):
        tunery.publish()


def test_an_option_that_no_consumer_has_is_named(monkeypatch, caplog):
    record_for_zed()
    monkeypatch.setattr(ZedConsumer, "option_names", ["zed_form"])
    tunery.publish(consumer_options={"zed_form": "2", "zed_from": "2"})
    assert caplog.messages == ["No installed consumer has the option zed_from"]


def test_a_broken_reader_keeps_no_other_from_its_file(monkeypatch, caplog):
    monkeypatch.setattr(ZedReader, "recognises", fail)
    Path("train.log").write_text(MIOPEN_LINE)
    assert len(tunery.read_problems("train.log")) == 1
    assert "ZedReader failed" in caplog.text


def test_a_broken_notation_costs_only_its_keys(monkeypatch, caplog):
    monkeypatch.setattr(ZedConsumer, "key", fail)
    assert consumer_registry.other_keys(conv()) == []
    assert "the consumer zed failed" in caplog.text


@pytest.mark.parametrize(
    "broken, name",
    [(ZedConsumer, "collector"), *((ZedCollector, name) for name in ("variables", "entries", "poll", "watch"))],
)
def test_a_broken_collector_harms_neither_the_application_nor_the_capture(monkeypatch, caplog, capfd, broken, name):
    monkeypatch.setattr(broken, name, fail)
    script = f"import sys; print('x\\n' * 100_000, end=''); print({MIOPEN_LINE!r}, file=sys.stderr)"
    captured = tunery.capture([sys.executable, "-S", "-c", script])
    assert capfd.readouterr().out == "x\n" * 100_000
    assert len(captured.workload) == 1
    assert "consumer zed failed" in caplog.text


def test_an_entry_point_of_another_class_is_left_out(caplog):
    assert PluginGroup("other", Consumer).one_of_each() == {}
    assert "builtins:dict is no Consumer" in caplog.text


@pytest.mark.parametrize("function", [tunery.import_files, tunery.combine, tunery.read_problems, tunery.withdraw])
def test_a_list_in_place_of_one_argument_is_refused(function):
    with pytest.raises(tunery.InputError, match=r"list|\['a', 'b'\]"):
        function(["a", "b"])
