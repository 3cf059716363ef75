"""Real Ray nodes, each its own `ray start`, in a network namespace that has nothing but loopback."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil

from helpers import SPY, TUNERY, marked_processes, wait_for

HEAD = "127.0.0.2"
ADDRESS = f"{HEAD}:6379"
# Brings loopback up (SIOCSIFFLAGS), and keeps the namespace until its input ends.
KEEPER = """
import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
print(flush=True)
sys.stdin.read()
"""
# Mounts an empty disk over each of two folders, and then runs the rest of its arguments.
HIDE = 'mount -t tmpfs none "$0" && mount -t tmpfs none "$1" && shift && exec "$@"'


def has_namespaces():
    attempt = subprocess.run(["unshare", "--map-root-user", "--net", "--mount", "true"], capture_output=True)
    return attempt.returncode == 0


class Node:
    """One `tunery node`. All its processes have its name in the variable TEST_NODE."""

    def __init__(self, name, process, log):
        self.name = name
        self.process = process
        self.log = log

    def ready(self):
        """Wait until Ray has started."""
        wait_for(lambda: "block forever" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def send(self, signal_number):
        """Signal every process of the node, as if its whole machine were hit."""
        for process in psutil.process_iter(["environ"]):
            environment = process.info["environ"] or {}
            if environment.get("TEST_NODE") == self.name:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal_number)

    def kill(self):
        self.send(signal.SIGKILL)
        self.process.wait()


class Cluster:
    """A network namespace, and the nodes and drivers in it. Each node has a loopback address to itself."""

    def __init__(self):
        self._temporary = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
        self.folder = Path(self._temporary.name)
        self.journal = self.folder / "journal"
        """A place for the scripted provider's notes, which every node can write to."""
        self.mark = secrets.token_hex(8)
        self.nodes = []
        self._numbers = count(2)  # the head is 127.0.0.2
        (self.folder / "sitecustomize.py").write_text(SPY)
        self.environment = os.environ | {
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "TEST_MARK": self.mark,
            "TEST_HOSTS": str(self.folder / "hosts"),
            "PYTHONPATH": f"{self.folder}:{os.environ['PYTHONPATH']}",
            "TMPDIR": str(self.folder),
            "SPT_NOENV": "1",
        }
        command = ["unshare", "--map-root-user", "--net", sys.executable, "-c", KEEPER]
        self._keeper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._keeper.stdout.readline()
        self._enter = ["nsenter", f"--target={self._keeper.pid}", "--user", "--net", "--preserve-credentials"]

    def head(self, cpus=0):
        ray_flags = [f"--num-cpus={cpus}", "--num-gpus=0", f"--temp-dir={self.folder}/r"]
        return self._start_node(flags=[], ray_flags=ray_flags, variables={}, hidden=None).ready()

    def add(self, gpus=0, **variables):
        """A node that sees neither the head's files nor the current folder, where the inputs and the store are."""
        ray_flags = ["--num-cpus=1", f"--num-gpus={gpus}"]
        return self._start_node(["--address", ADDRESS], ray_flags, variables, hidden=Path.cwd())

    def _start_node(self, flags, ray_flags, variables, hidden):
        number = next(self._numbers)
        name = f"{self.mark}-{number}"
        log = self.folder / f"{number}.log"
        first_port = 10000 + 200 * number
        ports = [f"--min-worker-port={first_port}", f"--max-worker-port={first_port + 199}"]
        ray_flags = [*ray_flags, *ports, f"--node-ip-address=127.0.0.{number}", "--object-store-memory=80000000"]
        hide = ["unshare", "--mount", "sh", "-c", HIDE, hidden, self.folder / "r"] if hidden else []
        with log.open("w") as file:
            process = subprocess.Popen(
                [*self._enter, *hide, *TUNERY, "node", *flags, "--", *ray_flags],
                env=self.environment | {"TEST_NODE": name} | variables,
                cwd="/",
                stdout=file,
                stderr=file,
            )
        self.nodes.append(Node(name, process, log))
        return self.nodes[-1]

    def start(self, *command, **variables):
        """Start a command in the cluster's namespace."""
        return subprocess.Popen(
            [*self._enter, *map(str, command)],
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def tune(self, *arguments, provider="scripted", **options):
        """Start a driver. The keywords are the provider's options."""
        flags = [f"--option={name}={value}" for name, value in options.items()]
        return self.start(
            *TUNERY, "tune", *arguments, "--provider", provider, "--no-prefect", "--address", ADDRESS, *flags
        )

    def close(self):
        for node in reversed(self.nodes):
            node.kill()
        for process in marked_processes(self.mark):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._keeper.communicate()
        self._temporary.cleanup()


def finish(process, expect=0):
    """Wait for a process, check how it ended, and return its stdout and stderr."""
    out, err = process.communicate(timeout=300)
    assert process.returncode == expect, out + err
    assert "Traceback" not in err, out + err
    return out, err
