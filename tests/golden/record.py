"""Records the golden data by running Tunery 0.2.0. README.md says how to run it."""

import json
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import golden_observations as observe
import golden_problems
import record_names
from golden_support import EXPECTED, FIXTURES, HERE, INPUTS, PLUGIN, copy_fixture, run_python, run_tunery

import tunery

PROBLEM_FILES = ("model.log", "graphs.jsonl", "gfx90a68.HIP.fdb.txt", "gfx90a68.db.txt")
CAMPAIGNS = ("least-campaign.toml", "full-campaign.toml")
LINE_WIDTH = 160


def formatted(value, indent=""):
    """JSON in which what fits on a line stays on one."""
    text = json.dumps(value)
    if len(text) <= LINE_WIDTH or not isinstance(value, dict | list):
        return text
    inner = indent + " "
    if isinstance(value, dict):
        lines = [f"{inner}{json.dumps(key)}: {formatted(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    lines = [inner + formatted(item, inner) for item in value]
    return "[\n" + ",\n".join(lines) + f"\n{indent}]"


def save(name, value):
    (EXPECTED / f"{name}.json").write_text(formatted(value) + "\n")


def record_interface(folder):
    save("names", record_names.offered())
    save("exports", record_names.exports())
    save("modules", record_names.modules())
    save("flags", json.loads(run_python(HERE / "golden_flags.py", folder=folder)))
    save("campaigns", {name: observe.campaign(name) for name in CAMPAIGNS})


def record_problems(folder):
    problems = {
        "data_sets": {spec: golden_problems.data_set(spec) for spec in golden_problems.DATA_SET_SPECS},
        "built": golden_problems.built(),
        "fused": golden_problems.fused(),
        "parsed": golden_problems.parsed(),
        "files": {name: golden_problems.entries(INPUTS / name) for name in PROBLEM_FILES},
    }
    save("problems", problems)


def keep(folder, name):
    shutil.rmtree(FIXTURES / name, ignore_errors=True)
    shutil.copytree(folder / name, FIXTURES / name, symlinks=True, ignore=shutil.ignore_patterns("*.lock", ".running"))


def record_store(folder):
    """The `cpu` provider's times are real, so this gives another store each time."""
    shutil.copytree(INPUTS, folder, dirs_exist_ok=True)
    graphs = tunery.read_problems(*observe.more_problems())
    tunery.import_files("gfx90a68.HIP.fdb.txt", "gfx90a68.db.txt", store="store", strict=True)
    tunery.tune("model.log", graphs, store="store", providers=["cpu"], use_ray=False)
    tune = ["tune", "--store", "store", "--no-ray", "--no-prefect", "--force"]
    run_tunery(*tune, "small.log", "--provider", "cpu", "--remeasure", folder=folder)
    run_tunery(*tune, "model.log", "graph.json", "--provider", "acme", folder=folder, plugins=[PLUGIN])
    stand_ins = [PLUGIN, FIXTURES / "stand-ins"]
    run_tunery(*tune, "model.log", "--provider", "miopen", "--provider", "hipdnn", folder=folder, plugins=stand_ins)
    keep(folder, "store")


def record_releases(folder):
    copy_fixture("inputs", folder)
    copy_fixture("store", folder)
    for name, (flags, _) in observe.PUBLICATIONS.items():
        run_tunery("publish", "--store", "store", "--out", f"releases/{name}", *flags.split(), folder=folder)
    keep(folder, "releases")


def record_answers(folder):
    observe.with_fixtures(folder)
    save("commands", {name: observe.command_output(name, folder) for name in observe.JSON_COMMANDS})
    save("plans", observe.selections(folder / observe.OLD_RELEASE))
    connection = tunery.open_store("store").connect()
    views = {name: f"FROM {name}" for (name,) in connection.execute("SHOW TABLES").fetchall()}
    save("views", {name: observe.query_result(connection, query) for name, query in (views | observe.MACROS).items()})


def record_plugin(folder):
    save("plugin", observe.tune_with_plugin(folder))


def record_program(folder):
    save("program", observe.user_program(folder))


# Later parts read what earlier ones wrote.
PARTS = {
    "interface": record_interface,
    "problems": record_problems,
    "store": record_store,
    "releases": record_releases,
    "answers": record_answers,
    "plugin": record_plugin,
    "program": record_program,
}

if __name__ == "__main__":
    if tunery.__version__ != "0.2.0":
        sys.exit(f"the golden data comes from Tunery 0.2.0, and this is {tunery.__version__}")
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            PARTS[part](Path(scratch))
