"""What is recorded from 0.2.0 and asked again of the code under test, in one place so that both ask alike."""

import hashlib
import json
import shlex
import sqlite3
from contextlib import closing

import pyarrow.parquet as pq
from golden_names import plain
from golden_support import FIXTURES, INPUTS, PLUGIN, copy_fixture, run_python, run_tunery

import tunery
import tunery_flows

IMPORTED_KEY = "16-14-14-1x1-32-14-14-4-0x0-1x1-1x1-0-NCHW-FP32-F"
MEASURED_KEY = "8-12-12-3x3-8-12-12-2-1x1-1x1-1x1-0-NCHW-FP32-F"

# The flags of `tunery publish`, and the same as keywords of `tunery.publish`.
PUBLICATIONS = {
    "default": ("", {}),
    "compact": ("--compact --max-loss 50% --max-problem-loss 400%", {"compact": tunery.LossBounds(0.5, 4.0)}),
    "base": ("--base inputs/base", {"bases": ["inputs/base"]}),
    "rocm-5.4": ("--rocm 5.4", {"miopen": tunery.MiopenTarget("5.4")}),
    "user-db": (
        "--user-db --rocm 6.4 --user-version 3_4_0_mine --db-name gfx110060",
        {"miopen": tunery.MiopenTarget("6.4", True, "3_4_0_mine", "gfx110060")},
    ),
    "narrow": (
        "--no-base --max-workspace 8KiB --allow-unverified",
        {"use_base": False, "max_workspace_bytes": 8192, "allow_unverified": True},
    ),
}

OLD_RELEASE = "releases/default/current"
# Commands that print JSON, for a folder that holds the fixtures.
JSON_COMMANDS = {
    "problems": "problems inputs/model.log inputs/graph.json",
    "sql": "sql 'FROM gains ORDER BY ALL' --store store",
    "show": f"show {MEASURED_KEY} --store store",
    "releases": "releases --out releases/default",
    "diff": f"diff releases/narrow {OLD_RELEASE}",
    "env": f"env {OLD_RELEASE} --device made-up-gfx942 --no-check --user-folder user-db",
    "explain": f"explain {OLD_RELEASE}/acme-one/acme/engine_overrides.json inputs/graph.json --engines A,ACME_TILED",
    "solvers": "solvers --provider acme",
    "doctor": "doctor --provider acme",
}

MACROS = {
    "release_coverage": f"FROM release_coverage('{OLD_RELEASE}')",
    "release_key_coverage": f"FROM release_key_coverage('{OLD_RELEASE}')",
    "run_against_run": """FROM run_against_run(
        (SELECT min(run_id) FROM results WHERE provider = 'cpu'),
        (SELECT max(run_id) FROM results WHERE provider = 'cpu'))""",
    "spread": "SELECT spread(samples_ms) AS spread FROM results",
    "precedence": "SELECT precedence(source, complete, finished_at) AS precedence FROM stored_results",
    "winners_of_run": "FROM winners_of_run((SELECT min(run_id) FROM results WHERE provider = 'cpu'))",
}

# Every flag here has a value that is not its default, and that leaves the winners as they are.
TUNE_WITH_PLUGIN = """tune inputs/small.log --provider acme --provider acme-search --no-ray --no-prefect
    --store new-store --out new-out --workload mine --batch 3 --strict --budget 1h --remeasure --retry-failed
    --max-age 30d --device acme-* --patience 2m --node-timeout 45s --probe-every 0 --timeout 100s --search-time 50s
    --no-tf32 --max-candidates 500 --option acme_flavour=spicy --threshold 7% --unsampled-threshold 12%"""


def without_folder(value, folder):
    """JSON in which no path depends on where `folder` is."""
    text = json.dumps(value, default=str)
    return json.loads(text.replace(str(folder.resolve()), "FOLDER").replace(str(folder), "FOLDER"))


def campaign(name):
    read = tunery_flows.read_campaign(INPUTS / name)
    return without_folder({"campaign": plain(read), "tune_options": plain(read.tune_options())}, INPUTS)


def with_fixtures(folder):
    for name in ("inputs", "store", "releases"):
        copy_fixture(name, folder)
    return folder


def command_output(name, folder):
    printed = run_tunery(*shlex.split(JSON_COMMANDS[name]), "--format", "json", folder=folder, plugins=[PLUGIN])
    if name == "problems":
        return [json.loads(line) for line in printed.splitlines()]
    value = without_folder(json.loads(printed), folder)
    if name == "explain":
        value["reason"] = bool(value["reason"])  # its wording is free
    return value


def _fingerprint(values):
    """Of a column, in any order of rows. Floats give a number, since the last bits of a sum vary from run to run."""
    floats = sorted(value for value in values if isinstance(value, float))
    if floats:
        return sum(place * value for place, value in enumerate(floats, 1))
    text = "\n".join(sorted(json.dumps(value, default=str) for value in values))
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def query_result(connection, query):
    """The columns in order, each with its type and a fingerprint of its values."""
    relation = connection.sql(query)
    table = relation.to_arrow_table()
    columns = []
    for name, sql_type, values in zip(relation.columns, relation.types, table.columns, strict=True):
        columns.append([name, str(sql_type), _fingerprint(values.to_pylist())])
    return {"query": query, "rows": table.num_rows, "columns": columns}


def selections(release):
    """The plan of each problem in each of a release's folders."""
    opened = tunery.open_release(release)
    problems = [entry.problem for entry in tunery.read_problems(INPUTS / "model.log")]
    problems += [*more_problems(), tunery.parse_problem(IMPORTED_KEY)]
    plans = {}
    for folder in json.loads((release / "manifest.json").read_text())["folders"]:
        for problem in problems:
            plan = opened.select(problem, device=folder["device"], provider=folder["provider"])
            plans[f"{folder['device']}/{folder['provider']}/{problem.id}"] = [plain(ranked) for ranked in plan]
    return plans


def more_problems():
    """Those of the store that no driver command can state."""
    convolution = tunery.convolution(n=2, c=4, k=4, image=(8, 8), filter=3, pad=1)
    return [
        convolution,
        tunery.fused(convolution, "bias", "relu_fwd"),
        tunery.matmul(m=16, n=8, k=32, batch=2),
        tunery.layer_norm(rows=6, features=32),
        tunery.attention(batch=1, heads=2, queries=8, features=8),
    ]


def files_of(release):
    return sorted(path.relative_to(release).as_posix() for path in release.rglob("*") if path.is_file())


def is_sqlite(path):
    return path.read_bytes().startswith(b"SQLite format 3")


def content(path):
    """A release's file, without what depends on the version of the library that wrote it."""
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if is_sqlite(path):
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
            return list(database.iterdump())
    return path.read_bytes().decode()


def manifest(release):
    """Without the version, and the checksums of the files that `content` does not compare byte for byte."""
    found = json.loads((release / "manifest.json").read_text())
    del found["tunery_version"]
    for name in found["checksums"]:
        if name.endswith(".parquet") or is_sqlite(release / name):
            found["checksums"][name] = None
    return found


def tune_with_plugin(folder):
    copy_fixture("inputs", folder)
    run_tunery(*TUNE_WITH_PLUGIN.split(), folder=folder, plugins=[PLUGIN])
    release = (folder / "new-out" / "current").resolve()
    store = folder / "new-store"
    columns = "provider, device, build, method, problem_id, find_key, perf_key, engine, solver, params, algorithm"
    outcomes = "status, rank, is_default, time_ms, workspace_bytes, checked"
    results = tunery.sql(f"SELECT {columns}, {outcomes} FROM results ORDER BY ALL", store=store)
    (run,) = tunery.sql("SELECT settings FROM runs", store=store).to_pylist()
    texts = [name for name in files_of(release) if name != "manifest.json" and not name.endswith(".parquet")]
    return {
        "results": [list(row.values()) for row in results.to_pylist()],
        "settings": json.loads(run["settings"]),
        "files": files_of(release),
        "texts": {name: content(release / name) for name in texts},
        "folders": manifest(release)["folders"],
    }


def user_program(folder):
    copy_fixture("inputs", folder)
    return json.loads(run_python(FIXTURES / "user_program.py", folder=folder, plugins=[PLUGIN]))
