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
HIDE = 'mount -t tmpfs none "$0" && mount -t tmpfs none "$1" && shift && exec "$@"'


def has_namespaces():
    return (
        subprocess.run(["unshare", "--map-root-user", "--net", "--mount", "true"], capture_output=True).returncode == 0
    )


class Node:
    def __init__(self, name, process, log):
        self.name, self.process, self.log = name, process, log

    def ready(self):
        wait_for(lambda: "block forever" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def send(self, sent):
        """To every process of the node, as if to its machine."""
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get("TEST_NODE") == self.name:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(sent)

    def kill(self):
        self.send(signal.SIGKILL)
        self.process.wait()


class Cluster:
    def __init__(self):
        self._temporary = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
        self.folder, self.mark, self.nodes = Path(self._temporary.name), secrets.token_hex(8), []
        self._numbers = count(2)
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
        return self._start([], [f"--num-cpus={cpus}", "--num-gpus=0", f"--temp-dir={self.folder}/r"], {}, None).ready()

    def add(self, gpus=0, **variables):
        """A node that sees neither the head's files nor the current folder, where the inputs and the store are."""
        return self._start(["--address", ADDRESS], ["--num-cpus=1", f"--num-gpus={gpus}"], variables, Path.cwd())

    def _start(self, flags, ray_flags, variables, hidden):
        number = next(self._numbers)
        name, log = f"{self.mark}-{number}", self.folder / f"{number}.log"
        ports = [f"--min-worker-port={10000 + 200 * number}", f"--max-worker-port={10199 + 200 * number}"]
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
        return subprocess.Popen(
            [*self._enter, *map(str, command)],
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def tune(self, *arguments, provider="scripted", **options):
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
    out, err = process.communicate(timeout=300)
    assert process.returncode == expect, out + err
    assert "Traceback" not in err, out + err
    return out, err
