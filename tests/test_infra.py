"""The files in infra/ agree with the code. tests/test_slurm.py runs the Slurm script."""

import ast
import os
import re
import shlex
import subprocess
import tomllib
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

import pytest
import typer
import yaml
from ray.scripts.scripts import start as ray_start

from helpers import ROOT
from tunery.cluster.ray_session import QUIET, private_home
from tunery.runtime.machine import HOST_VARIABLE
from tunery_flows import prefect_session
from tunery_flows.cli import app

INFRA = ROOT / "infra"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
CLAIM, RAYJOB = yaml.safe_load_all((INFRA / "rayjob.yaml").read_text())
CLUSTER = RAYJOB["spec"]["rayClusterSpec"]
GROUPS = [CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"]]


def instructions(image, keyword):
    """The words of each such instruction in an image's Containerfile."""
    text = (INFRA / f"Containerfile.{image}").read_text().replace("\\\n", " ")
    return [shlex.split(rest) for rest in re.findall(rf"^{keyword} (.*)", text, re.MULTILINE)]


def image_environment(image):
    environment = {}
    for words in instructions(image, "ENV"):
        environment.update(word.split("=", 1) for word in words)
    return environment


def parse_tune(arguments):
    return typer.main.get_command(app).commands["tune"].make_context("tune", arguments).params


@pytest.mark.parametrize("image", ["rocm", "cuda"])
def test_an_image_has_the_opt_outs_and_asks_for_a_token_that_it_does_not_hold(image, tmp_path):
    environment = image_environment(image)
    assert environment.items() >= (QUIET | prefect_session._QUIET | {"RAY_AUTH_MODE": "token"}).items()
    assert not [name for name in environment if re.search("TOKEN|PASSWORD|AUTH_STRING", name)]

    private_home(tmp_path)
    (guard,) = tmp_path.iterdir()
    writes = shlex.join(["echo", guard.read_text(), ">", f"{environment['HOME']}/{guard.name}"])
    assert any(writes in shlex.join(words) for words in instructions(image, "RUN"))


@pytest.mark.parametrize(("image", "extra"), [("rocm", "amd"), ("cuda", "nvidia")])
def test_an_image_installs_its_vendors_extra(image, extra):
    assert extra in PROJECT["project"]["optional-dependencies"]
    assert any(f"/usr/src/tunery[{extra}]" in words for words in instructions(image, "RUN"))


def test_the_build_context_is_what_the_wheel_needs():
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    sources = {Path(folder).parts[0] for folder in PROJECT["tool"]["setuptools"]["package-dir"].values()}
    assert "*" in lines
    allowed = {line.removeprefix("!") for line in lines if line.startswith("!")}
    files = {"pyproject.toml", "setup.py", "constraints.txt", "LICENSE", PROJECT["project"]["readme"]}
    assert allowed == sources | files


@pytest.mark.parametrize("group", GROUPS, ids=["head", "workers"])
def test_a_pod_has_the_opt_outs_and_flags_that_ray_knows(group):
    (container,) = group["template"]["spec"]["containers"]
    environment = {variable["name"]: variable.get("value") for variable in container["env"]}
    assert HOST_VARIABLE in environment
    assert environment.items() >= (QUIET | {"HOME": image_environment("rocm")["HOME"]}).items()
    flags = [f"--{name}={value}" for name, value in group["rayStartParams"].items()]
    assert ray_start.make_context("start", flags).params["object_store_memory"]  # parsed, and not run


def test_the_rayjob_has_a_token_and_the_images_ray():
    assert CLUSTER["authOptions"] == {"mode": "token"}
    assert f"ray=={CLUSTER['rayVersion']}" in (ROOT / "constraints.txt").read_text().splitlines()


def test_a_retry_of_the_rayjob_finds_its_store():
    program, command, *arguments = shlex.split(RAYJOB["spec"]["entrypoint"])
    assert program == "tunery"
    assert command == "tune"
    given = parse_tune(arguments)
    assert given["address"] == "auto"
    assert not given["remeasure"]

    head = CLUSTER["headGroupSpec"]["template"]["spec"]
    (volume,) = head["volumes"]
    (mount,) = head["containers"][0]["volumeMounts"]
    assert volume["name"] == mount["name"]
    assert volume["persistentVolumeClaim"]["claimName"] == CLAIM["metadata"]["name"]
    assert PurePosixPath(given["store"]).is_relative_to(mount["mountPath"])
    assert PurePosixPath(given["out"]).is_relative_to(mount["mountPath"])
    user_and_group = instructions("rocm", "USER")[0][0]
    assert user_and_group.endswith(f":{head['securityContext']['fsGroup']}")
    assert RAYJOB["spec"]["backoffLimit"] > 0


def test_the_documented_change_leaves_nothing_of_amd():
    (command,) = re.findall(r"^(sed .*) \| kubectl", (ROOT / "docs" / "deploying.md").read_text(), re.MULTILINE)
    changed = subprocess.run(shlex.split(command), cwd=ROOT, capture_output=True, text=True, check=True).stdout
    _, job = yaml.safe_load_all(changed)
    (worker,) = job["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["template"]["spec"]["containers"]
    assert worker["image"] == "tunery:cuda"
    assert worker["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert not re.search("amd|rocm", str(job))


@pytest.mark.parametrize("file", ["infra/tune.sbatch", "docs/deploying.md"])
def test_the_example_of_sbatch_parses(file):
    (arguments,) = re.findall(r"sbatch --.* infra/tune\.sbatch (.*)", (ROOT / file).read_text())
    assert PurePosixPath(parse_tune(shlex.split(arguments))["store"]).is_absolute()


def test_the_slurm_script_refuses_to_run_outside_a_job():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SLURM")}
    done = subprocess.run([INFRA / "tune.sbatch", "demo"], env=environment, capture_output=True, text=True)
    assert done.returncode == 2
    assert not done.stdout
    assert "usage: sbatch" in done.stderr


def test_the_prefect_deployment_names_the_flow_and_its_parameters():
    (deployment,) = yaml.safe_load((INFRA / "prefect.yaml").read_text())["deployments"]
    module, _, name = deployment["entrypoint"].rpartition(".")
    tree = ast.parse(Path(find_spec(module).origin).read_text())
    (flow,) = [node for node in tree.body if getattr(node, "name", "") == name]
    assert [argument.arg for argument in flow.args.args] == list(deployment["parameters"])


def test_the_prefect_script_has_the_opt_outs_and_needs_a_password():
    script = (INFRA / "prefect.sh").read_text()
    assert all(f"{variable}={value}" in script for variable, value in prefect_session._QUIET.items())
    done = subprocess.run([INFRA / "prefect.sh", "server"], env={"PATH": os.defpath}, capture_output=True, text=True)
    assert done.returncode
    assert "USER:PASSWORD" in done.stderr
