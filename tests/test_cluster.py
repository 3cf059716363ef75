"""Runs over several real Ray nodes that share no folder with the driver."""

import os
import signal
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from clusters import Cluster, finish, has_namespaces
from helpers import cli, is_loopback, journal, marked_processes, query, wait_for, write_problems

STATUS_COUNTS = "SELECT status, count(*) FROM results GROUP BY ALL"
DOUBLED = "SELECT device, problem_id, solver, params FROM results GROUP BY ALL HAVING count(*) > 1"
# Ray finds its own address by connecting a UDP socket to one of these, which sends nothing.
ROUTE_FINDERS = {"8.8.8.8", "2001:4860:4860::8888"}


@pytest.fixture
def cluster():
    if not has_namespaces():
        pytest.skip("this user cannot make network namespaces")
    with closing(Cluster()) as made:
        made.head()
        yield made


def nodes_in(entries):
    return Counter(entry["TEST_NODE"] for entry in entries)


def begun_on(node, cluster):
    """The journal's entry for each problem that the node has begun."""
    return [entry for entry in journal(cluster.journal) if entry["TEST_NODE"] == node.name]


def masks_on(node, cluster, variable):
    """The variable's value under each of the node's supervisors."""
    by_supervisor = {entry["supervisor"]: entry[variable] for entry in begun_on(node, cluster)}
    return sorted(by_supervisor.values())


def test_a_mixed_cluster_with_masks_and_a_node_of_another_version(cluster):
    (cluster.folder / "old").mkdir()
    (cluster.folder / "old/sitecustomize.py").write_text("import tunery; tunery.__version__ = '0.0.1'")
    nvidia = cluster.add(2, CUDA_VISIBLE_DEVICES="GPU-aaa,5", SCRIPTED_DEVICE="green")
    amd = cluster.add(2, ROCR_VISIBLE_DEVICES="3,6", CUDA_VISIBLE_DEVICES="3,6", SCRIPTED_DEVICE="red")
    old = cluster.add(1, PYTHONPATH=f"{cluster.folder}/old:{os.environ['PYTHONPATH']}")
    for node in cluster.nodes:
        node.ready()

    run = cluster.tune(write_problems("p.txt", 12), provider="scripted-gpu", journal=cluster.journal, sleep_s=1)
    _, err = finish(run)
    assert "127.0.0.5 GPU 0 is not used: it has Tunery 0.0.1" in err
    assert begun_on(old, cluster) == []
    assert query("SELECT device, count(*) FROM best GROUP BY ALL ORDER BY ALL") == [("green", 12), ("red", 12)]
    assert {path.parent.name for path in Path("tunery-releases/current").glob("*/plans.parquet")} == {"green", "red"}
    assert masks_on(nvidia, cluster, "CUDA_VISIBLE_DEVICES") == ["5", "GPU-aaa"]
    assert masks_on(amd, cluster, "HIP_VISIBLE_DEVICES") == ["0", "1"]

    for node in reversed(cluster.nodes):
        node.process.terminate()
    wait_for(lambda: not marked_processes(cluster.mark), 60)
    contacted = set((cluster.folder / "hosts").read_text().split())
    hosts = contacted - ROUTE_FINDERS - {os.uname().nodename}
    assert hosts
    assert all(map(is_loopback, hosts - {"0.0.0.0"}))


def test_a_killed_worker_a_frozen_node_a_killed_node_and_a_new_one_lose_and_double_nothing(cluster):
    frozen = cluster.add()
    killed = cluster.add()
    run = cluster.tune(write_problems("p.txt", 40), "--node-timeout", "8s", journal=cluster.journal, sleep_s=0.7)

    def begins_another(node):
        before = len(begun_on(node, cluster))
        wait_for(lambda: len(begun_on(node, cluster)) > before)
        return begun_on(node, cluster)[-1]

    begins_another(frozen)
    frozen.send(signal.SIGSTOP)
    os.kill(begins_another(killed)["supervisor"], signal.SIGKILL)
    begins_another(killed)
    killed.kill()
    late = cluster.add()

    out, err = finish(run)
    assert "Measured 40 problems" in out
    assert "127.0.0.3 is lost" in err
    assert query(STATUS_COUNTS) == [("ok", 80)]
    assert query(DOUBLED) == []
    assert begun_on(late, cluster)
    repeated = len(journal(cluster.journal)) - 40
    assert 1 <= repeated <= 3  # at most one problem for each fault


def test_a_long_problem_is_split_and_its_finalists_meet_on_one_device(cluster):
    for node in (cluster.add(), cluster.add()):
        node.ready()
    finish(cluster.tune(write_problems("p.txt", 1), journal=cluster.journal, solvers="Slow,Long"))
    loads = journal(cluster.journal, "load")
    in_parts = loads[:60]
    in_finals = loads[60:]
    assert len(nodes_in(in_parts)) == 2
    assert sorted(int(entry["params"]) for entry in in_parts) == list(range(60))
    assert {"7", "58"} <= {entry["params"] for entry in in_finals}
    assert len(in_finals) < 30
    assert query(STATUS_COUNTS) == [("ok", 61)]
    assert query(DOUBLED) == []
    assert query("SELECT params, complete FROM results WHERE rank <= 2 ORDER BY rank") == [("58", True), ("7", True)]
    assert query("SELECT default_ms, best_ms FROM gains") == [(4.0, 1.0)]


def test_a_node_needs_a_token():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH")}
    assert "RAY_AUTH_TOKEN" in cli("node", expect=2, env=environment).stderr
