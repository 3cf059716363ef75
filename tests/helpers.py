import json
import subprocess
import sys
import time
from contextlib import closing
from ipaddress import ip_address
from pathlib import Path

import psutil

import tunery
from tunery.formats.miopen.keys import find_key
from tunery.inputs.workload import Entry
from tunery.measure.checking.checker import Checker
from tunery.measure.checking.input_sets import write_input_sets
from tunery.measure.device_buffers import DeviceBuffers
from tunery.measure.jobs import Failed, Job, RaceResult, Timed
from tunery.measure.problem_data import write_problem_data
from tunery.options.measuring import MeasureSettings
from tunery.providers import Candidate, Status
from tunery.providers.info import ProviderInfo
from tunery.runtime import Device
from tunery.store import rows
from tunery.store.problem_rows import problem_table
from tunery.store.runs import recorded_run
from tunery.store.schema import table_of
from tunery.store.store import Store

ROOT = Path(__file__).parents[1]
TUNERY = [sys.executable, "-m", "tunery_flows"]
MI210 = Device("mi210", "AMD Instinct MI210", "amd", "gfx90a", 104, "gfx90a68")


def cli(*arguments, expect=0, **options):
    done = subprocess.run([*TUNERY, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def query(sql, store="tunery-store"):
    return [tuple(row.values()) for row in tunery.sql(sql, store=store).to_pylist()]


def manifest(release="tunery-releases/current"):
    return json.loads(Path(release, "manifest.json").read_text())


def conv(**changes):
    return tunery.convolution(**{"n": 2, "c": 4, "k": 4, "image": (8, 8), "filter": 3, "pad": 1} | changes)


def scripted(*inputs, options=None, measure=None, **more):
    """Tune with the scripted provider, in this process."""
    settings = MeasureSettings(options=options or {}, **measure or {})
    return tunery.tune(*inputs, **{"providers": ["scripted"], "use_ray": False, "measure": settings} | more)


def outcome(name, value, workspace=0, checked=True):
    """`name` is solver, solver(params) or engine/solver(params); `value` a time, samples or a status."""
    engine, _, rest = name.rpartition("/")
    solver, _, params = rest.removesuffix(")").partition("(")
    candidate = Candidate(engine or "MIOPEN_ENGINE", solver, params, "GEMM" if "Gemm" in solver else "Direct")
    if isinstance(value, str):
        return Failed(candidate, Status(value), "made up")
    samples = tuple(value) if isinstance(value, list | tuple) else (value,) * 5
    return Timed(candidate, samples, workspace, *((1e-7, 1e-4) if checked else (None, None)))


def race_result(given):
    """`given` is [outcome, ...] or {name: value}, with the default first."""
    outcomes = [outcome(name, value) for name, value in given.items()] if isinstance(given, dict) else given
    timed = sorted((item for item in outcomes if isinstance(item, Timed)), key=lambda item: item.time_ms)
    failed = [item for item in outcomes if isinstance(item, Failed)]
    return RaceResult(tuple(timed), tuple(failed), default=outcomes[0].candidate)


def record(
    races,
    *,
    store="tunery-store",
    device=MI210,
    provider="miopen",
    version="1",
    calls=None,
    files=None,
    facts=None,
    consumers=None,
    scope="",
):
    """Store made-up races, given by problem as `race_result` takes them. Returns the run's id."""
    target = Store(store, create=True)
    facts = {"version": version} | (facts or {})
    info = ProviderInfo(provider, device, 1, facts, "made-up", (), consumers=consumers)
    with recorded_run(target, "tune", ["made up"], {}) as run:
        results = []
        entries = []
        for problem, given in races.items() if isinstance(races, dict) else races:
            job = Job(provider, problem, find_key(problem))
            entries.append(Entry(problem, job.find_key, (calls or {}).get(problem, 1)))
            results += rows.race_rows(run.id, info, job, race_result(given), scope, run.clock.now())
        shared = {"run_id": run.id, "workload": "model", "recorded_at": run.clock.now()}
        weights = {entry.problem.id: entry.calls for entry in entries}
        blobs = {name: target.add_blob(data) for name, data in (files or {}).items()}
        target.append(
            **rows.provider_tables(run, info, blobs),
            problems=problem_table(entries),
            workloads=table_of("workloads", [shared | {"problem_id": p, "calls": n} for p, n in weights.items()]),
            results=table_of("results", results),
        )
    return run.id


def check_candidates(provider, problem, choose=lambda sets: sets):
    """Check a provider's candidates thoroughly, in this process and with one repeat. Returns each one's Check."""
    data = write_problem_data(problem, provider.setup.scratch / problem.id, verify=True)
    sets = write_input_sets(problem, data)
    checks = {}
    with closing(DeviceBuffers(provider, problem, data)) as buffers:
        for solver in provider.applicable(problem):
            for candidate in map(solver.candidate, choose(provider.all_params(problem, solver))):
                buffers.load(candidate, provider.compile(problem, candidate, provider.runtime.device.arch))
                checks[candidate] = Checker(buffers, candidate).check_thoroughly(sets, repeats=1)
    return checks


def faults(checks):
    assert checks
    return {candidate: check.fault for candidate, check in checks.items() if check.fault or check.tolerance is None}


def wait_for(condition, limit_s=120):
    deadline = time.monotonic() + limit_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return value


def marked_processes(mark):
    """The live processes that inherited TEST_MARK=mark."""
    found = psutil.process_iter(["environ", "status", "cmdline"])
    return [p for p in found if (p.info["environ"] or {}).get("TEST_MARK") == mark and p.info["status"] != "zombie"]


# Loaded by every Python process of the run: notes each host that is looked up or connected to.
SPY = """
import os, sys
def spy(event, arguments):
    address = {"socket.getaddrinfo": arguments, "socket.connect": arguments[-1:] and arguments[-1]}.get(event)
    if isinstance(address, tuple):
        with open(os.environ["TEST_HOSTS"], "a") as file:
            print(address[0], file=file)
sys.addaudithook(spy)
"""


def is_loopback(host):
    address = ip_address("127.0.0.1" if host == "localhost" else host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def journal(path, step="begin"):
    """What the scripted provider has noted."""
    lines = Path(path).read_text().splitlines() if Path(path).exists() else []
    return [entry for entry in map(json.loads, lines) if entry["step"] == step]


def write_problems(path, count):
    Path(path).write_text("".join(f"conv -n 1 -c 2 -H 4 -W 4 -k {k + 1} -y 1 -x 1 -F 1\n" for k in range(count)))
    return path
