"""Campaign files, and real scheduled runs on a local Prefect server."""

import os
import socket
import subprocess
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
    options = campaign.tune_options()
    assert (campaign.name, campaign.inputs) == ("night-ly", ["demo:batch=2", str(Path("sub/p.txt").absolute())])
    assert (options.budget_s, options.measure.devices, options.publish.thresholds.sampled) == (7200, ("scrip*",), 0.08)
    assert options.store == str(Path("sub/tunery-store").absolute())
    assert next(campaign.coming_runs()).hour == 2
    assert read("\ufeff" + GOOD.replace("\n", "\r\n")) == campaign
    assert "13 problems" in cli("schedule", "sub/night ly.toml", "--check").stdout


def test_the_shipped_campaign_is_valid():
    assert read_campaign(ROOT / "infra/campaign.toml").cron


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("budget", "Budget", ":5: Budget: 'Budget' is no setting; did you mean budget?"),
        ('"2h"', '"soon"', ":5: budget: expected a time such as"),
        ('"2h"', "0", ":5: budget: Input should be greater than 0"),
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
    ],
)
def test_a_fault_is_named_with_its_line(old, new, message):
    with pytest.raises(InputError) as error:
        read(GOOD.replace(old, new))
    assert str(error.value).startswith("sub/night ly.toml")
    assert message in str(error.value)


def test_only_stale_races_are_run_again_and_only_on_the_named_devices():
    assert [scripted(conv(), max_age_s=age).measured for age in (3600, 3600, 0.001)] == [1, 0, 1]
    with pytest.raises(Unavailable, match=r"scripted is not one of the devices gfx94\*"):
        scripted(conv(), measure={"devices": ("gfx94*",)})


def test_scheduled_runs_never_overlap_can_be_cancelled_resume_and_leave_a_summary():
    mark = uuid4().hex
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    settings = (
        f'inputs = "p.txt"\nproviders = "scripted"\ncron = "* * * * *"\n[options]\njournal = "{Path.cwd()}/journal"\n'
    )
    write_problems("p.txt", 200)
    Path("c.toml").write_text(settings + "sleep_s = 2\n")
    variables = {"TEST_MARK": mark, "SPT_NOENV": "1", "PREFECT_RUNNER_POLL_FREQUENCY": "2"}
    with Path("log").open("w") as log:
        server = subprocess.Popen(
            [*TUNERY, "schedule", "c.toml", "--port", str(port), "--now"], env=os.environ | variables, stderr=log
        )
    try:
        wait_for(lambda: server.poll() is not None or (journal("journal") and query("FROM best")), 300)
        assert server.poll() is None, Path("log").read_text()
        secret = Path("tunery-store/.schedule/password")
        api = httpx.Client(
            base_url=f"http://127.0.0.1:{port}/api",
            auth=tuple(secret.read_text().split(":")),
            trust_env=False,
            timeout=60,
        )
        assert api.post("/flow_runs/filter", auth=None).status_code == 401
        assert secret.stat().st_mode & 0o77 == 0
        assert "<html" in api.get(f"http://127.0.0.1:{port}/").text
        ours = {process.pid for process in marked_processes(mark)}
        assert all(is_loopback(c.laddr.ip) for c in psutil.net_connections() if c.pid in ours and c.status == "LISTEN")

        def runs(state):
            return api.post("/flow_runs/filter", json={"flow_runs": {"state": {"name": {"any_": [state]}}}}).json()

        second = api.post(f"/deployments/{runs('Running')[0]['deployment_id']}/create_flow_run", json={}).json()
        wait_for(lambda: second["id"] in [run["id"] for run in runs("Skipped")], 200)
        Path("c.toml").write_text(settings)
        Path("p.txt").write_text("".join(Path(write_problems("all.txt", 202)).read_text().splitlines(True)[-3:]))
        first = min(runs("Running"), key=lambda run: run["start_time"])
        api.post(f"/flow_runs/{first['id']}/set_state", json={"state": {"type": "CANCELLING"}}).raise_for_status()
        wait_for(lambda: runs("Cancelled"), 200)
        assert query("SELECT status FROM runs ORDER BY started_at")[0] == ("interrupted",)

        done = min(wait_for(lambda: runs("Completed"), 300), key=lambda run: run["start_time"])
        assert done["auto_scheduled"]
        (artifact,) = api.post("/artifacts/filter", json={"artifacts": {"flow_run_id": {"any_": [done["id"]]}}}).json()
        assert "measured 2 problems" in artifact["data"]
        assert "| scripted | scripted | 2 | 1 | 2.00x |" in artifact["data"]
    finally:
        server.terminate()
        server.wait(90)
    wait_for(lambda: not marked_processes(mark), 60)
