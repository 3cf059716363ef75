"""Campaign files, and real scheduled runs on a local Prefect server."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from uuid import uuid4

import httpx
import psutil
import pytest

from helpers import (
    ROOT,
    TUNERY,
    cli,
    conv,
    is_loopback,
    journal,
    marked_processes,
    query,
    scripted,
    wait_for,
    write_problems,
)
from tunery.errors import InputError, Unavailable
from tunery_flows.campaign import read_campaign

GOOD = """# Every night
inputs = ["demo:batch=2", "p.txt"]
providers = "scripted"
devices = ["scrip*"]
budget = "2h"
cron = "0 2 * * *"

[gate]
threshold = "8%"
"""


def read(text):
    Path("sub").mkdir(exist_ok=True)
    write_problems("sub/p.txt", 1)
    Path("sub/night ly.toml").write_bytes(text.encode())
    return read_campaign("sub/night ly.toml")


def test_a_campaign_becomes_the_options_of_a_run():
    campaign = read(GOOD)
    assert campaign.name == "night-ly"
    assert campaign.inputs == ["demo:batch=2", str(Path("sub/p.txt").absolute())]
    assert next(campaign.coming_runs()).hour == 2
    options = campaign.tune_options()
    assert options.budget_s == 7200
    assert options.measure.devices == ("scrip*",)
    assert options.publish.thresholds.sampled == 0.08
    assert options.store == str(Path("sub/tunery-store").absolute())


def test_a_file_from_windows_means_the_same():
    assert read("\ufeff" + GOOD.replace("\n", "\r\n")) == read(GOOD)


def test_checking_a_campaign_counts_its_problems():
    read(GOOD)
    assert "13 problems" in cli("schedule", "sub/night ly.toml", "--check").stdout


def test_base_databases_count_from_the_campaigns_folder():
    campaign = read(GOOD + '[publish]\nbases = "installed"\n')
    assert campaign.tune_options().publish.bases == (str(Path("sub/installed").absolute()),)


def test_the_shipped_campaign_is_valid():
    assert read_campaign(ROOT / "infra/campaign.toml").cron


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("budget", "Budget", ":5: Budget: 'Budget' is no setting; did you mean budget?"),
        ('"2h"', '"soon"', ":5: budget: expected a time such as"),
        ('"2h"', "0", ":5: budget: expected a number of seconds, more than 0"),
        ('"2h"', "2h", "line 5"),
        ("0 2 *", "0 25 *", ":6: cron: bad hour"),
        ("0 2 * * *", "nightly", ":6: cron: it does not have five fields"),
        ("p.txt", "q.txt", ":2: inputs: 'q.txt' is no file, folder or data set"),
        ("batch=2", "bach=2", ":2: inputs: demo:bach=2"),
        ('"scripted"', '"miopn"', ":3: providers: 'miopn' is no provider; did you mean miopen?"),
        ("threshold", "treshold", ":9: gate.treshold: 'treshold' is no setting; did you mean threshold?"),
        ('threshold = "8%"', 'max_age = "1d"', ":9: gate.max_age: it belongs above the first table"),
        ("inputs", "# inputs", ":1: inputs: it is missing"),
        ("\n\n[gate]", '\ntimezone = "Europe/Berln"\n[gate]', ":7: timezone: 'Europe/Berln' is no time zone; did you"),
        ("[gate]", '[publish]\nrocm = "4.1"\n[gate]', ":9: publish.rocm: expected a ROCm version"),
        ("[gate]", '[publish]\nbases = "x"\nbase = false\n[gate]', ":8: publish: bases (--base) and use_base=False"),
        ("# Every night", 'address = "auto"\nray = false', "toml: a cluster's address needs Ray"),
    ],
)
def test_a_fault_is_named_with_its_line(old, new, message):
    text = GOOD.replace(old, new)
    with pytest.raises(InputError) as error:
        read(text)
    assert str(error.value).startswith("sub/night ly.toml")
    assert message in str(error.value)


def test_only_stale_races_are_run_again():
    assert scripted(conv(), max_age_s=3600).measured == 1
    assert scripted(conv(), max_age_s=3600).measured == 0
    assert scripted(conv(), max_age_s=0.001).measured == 1


def test_only_the_named_devices_are_used():
    problem = conv()
    with pytest.raises(Unavailable, match=r"scripted is not one of the devices gfx94\*"):
        scripted(problem, measure={"devices": ("gfx94*",)})


def test_a_campaigns_run_leaves_the_logger_as_it_was():
    # In a process of its own and with the session's opt-outs, because it imports Prefect. No server starts.
    program = """
import logging, os
from tunery_flows import prefect_session

before = dict(os.environ)
with prefect_session._environment(prefect_session._QUIET | {"PREFECT_HOME": os.getcwd()}):
    from tunery_flows import campaign_flow

    campaign_flow.get_run_logger = lambda: logging.getLogger("run")
    log = logging.getLogger("tunery")
    with campaign_flow._logged_to_prefect():
        assert log.isEnabledFor(logging.INFO)
assert log.level == logging.NOTSET
assert log.propagate
assert not log.handlers
assert os.environ == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening_hosts(mark):
    our_pids = {process.pid for process in marked_processes(mark)}
    listeners = [connection for connection in psutil.net_connections() if connection.status == "LISTEN"]
    return {listener.laddr.ip for listener in listeners if listener.pid in our_pids}


def post(api, path, body):
    """The server answers 503 while its database is locked, and expects to be asked again."""

    def answer():
        response = api.post(path, json=body)
        return None if response.status_code == httpx.codes.SERVICE_UNAVAILABLE else response

    return wait_for(answer).raise_for_status().json()


def flow_runs(api, state):
    """The runs in a state, the earliest first."""
    time.sleep(0.5)  # tests ask again and again, and each answer costs the server CPU time
    runs = post(api, "/flow_runs/filter", {"flow_runs": {"state": {"name": {"any_": [state]}}}})
    return sorted(runs, key=lambda run: run["start_time"] or "")


def test_scheduled_runs_never_overlap_can_be_cancelled_resume_and_leave_a_summary():
    mark = uuid4().hex
    port = free_port()
    quick_campaign = (
        f'inputs = "p.txt"\nproviders = "scripted"\ncron = "* * * * *"\n[options]\njournal = "{Path.cwd()}/journal"\n'
    )
    write_problems("p.txt", 200)
    Path("c.toml").write_text(quick_campaign + "sleep_s = 2\n")
    variables = {"TEST_MARK": mark, "SPT_NOENV": "1", "PREFECT_RUNNER_POLL_FREQUENCY": "2"}
    with Path("log").open("w") as log:
        server = subprocess.Popen(
            [*TUNERY, "schedule", "c.toml", "--port", str(port), "--now"], env=os.environ | variables, stderr=log
        )
    try:
        wait_for(lambda: server.poll() is not None or (journal("journal") and query("FROM best")), 300)
        assert server.poll() is None, Path("log").read_text()

        # The server needs its password, and stays on loopback.
        secret = Path("tunery-store/.schedule/password")
        user, password = secret.read_text().split(":")
        api = httpx.Client(base_url=f"http://127.0.0.1:{port}/api", auth=(user, password), trust_env=False, timeout=60)
        assert api.post("/flow_runs/filter", auth=None).status_code == 401
        assert secret.stat().st_mode & 0o77 == 0
        assert "<html" in api.get(f"http://127.0.0.1:{port}/").text
        assert all(map(is_loopback, listening_hosts(mark)))

        # A second run is skipped while the first goes on.
        first = flow_runs(api, "Running")[0]
        second = post(api, f"/deployments/{first['deployment_id']}/create_flow_run", {})
        wait_for(lambda: second["id"] in [run["id"] for run in flow_runs(api, "Skipped")], 200)

        # The next run is to find three problems. The first of them is in the store by now, as the heaviest goes first.
        Path("c.toml").write_text(quick_campaign)
        write_problems("all.txt", 202)
        lines = Path("all.txt").read_text().splitlines(keepends=True)
        Path("p.txt").write_text("".join(lines[-3:]))
        post(api, f"/flow_runs/{first['id']}/set_state", {"state": {"type": "CANCELLING"}})
        wait_for(lambda: flow_runs(api, "Cancelled"), 200)
        assert query("SELECT status FROM runs ORDER BY started_at")[0] == ("interrupted",)

        done = wait_for(lambda: flow_runs(api, "Completed"), 300)[0]
        assert done["auto_scheduled"]
        (artifact,) = post(api, "/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [done["id"]]}}})
        assert "measured 2 problems" in artifact["data"]
        assert "| scripted | scripted | 2 | 1 | 2.00x |" in artifact["data"]
    finally:
        server.terminate()
        server.wait(90)
    wait_for(lambda: not marked_processes(mark), 60)
