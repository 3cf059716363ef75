"""A Slurm cluster of two nodes, each in a network namespace of its own, with no way out. It needs root."""

import os
import re
import secrets
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from helpers import wait_for

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "ip", "unshare", "nsenter")

_SLURM_CONF = """
ClusterName=test
SlurmctldHost=one(10.9.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=DEFAULT CPUs=16 RealMemory=65536 Gres=gpu:3
NodeName=one NodeAddr=10.9.0.1
NodeName=two NodeAddr=10.9.0.2
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=gentle Nodes=ALL PriorityTier=1 GraceTime=3600
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
# This shell is process 1 of its namespace: it reaps orphans, and its end is the end of every process there.
_BOOT = """
set -e
mount -t tmpfs none /run
hostname one
ip link set lo up
ip netns add two
ip link add one type veth peer name two netns two
ip address add 10.9.0.1/24 dev one
ip link set one up
ip -n two address add 10.9.0.2/24 dev two
ip -n two link set two up
ip -n two link set lo up
mkdir state spool-one spool-two
for number in 0 1 2; do mknod gpu$number c 1 3; done
munged --foreground --force --socket="$PWD/munge.socket" --key-file="$PWD/munge.key" \
    --pid-file="$PWD/munge.pid" --seed-file="$PWD/munge.seed" &
until [ -S munge.socket ]; do sleep 0.1; done
slurmctld -D &
slurmd -D -N one &
nsenter --net=/run/netns/two unshare --uts sh -c 'hostname two; exec slurmd -D -N two' &
touch booted
read -r _
"""


class Slurm:
    """Runs Slurm's commands inside the private cluster's network."""

    def __init__(self, folder, pid):
        self._enter = ["nsenter", f"--net=/proc/{pid}/ns/net"]
        self._settings = {"SLURM_CONF": str(folder / "slurm.conf")}

    def run(self, *command, **variables):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path} | self._settings | variables
        done = subprocess.run([*self._enter, *map(str, command)], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def job(self, number):
        """What `scontrol` shows of a job, by field."""
        return dict(re.findall(r"(\w+)=(\S*)", self.run("scontrol", "show", "job", number)))

    def release(self, number):
        """Start a requeued job, which Slurm would hold back for two minutes.

        It starts in three seconds, because Slurm refuses a start within the second in which the job last ended.
        """
        wait_for(lambda: self.job(number)["JobState"] == "PENDING")
        self.run("scontrol", "update", f"JobId={number}", "StartTime=now+3")

    def ending(self, number):
        """Wait for a job to end. Gives its state and exit code."""
        wait_for(lambda: number not in self.run("squeue", "--noheader", "--format=%i").split(), 300)
        job = self.job(number)
        return job["JobState"], job["ExitCode"]

    def empty(self):
        self.run("scancel", "--user=root")
        wait_for(lambda: not self.run("squeue", "--noheader"))


@contextmanager
def private_slurm(folder):
    (folder / "slurm.conf").write_text(_SLURM_CONF.format(folder=folder))
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-2]\n")
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(secrets.token_bytes(128))
    command = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child", "bash", "-c", _BOOT]
    environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
    log = folder / "daemons.log"
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.PIPE, stdout=output, stderr=output
        ) as boot,
    ):
        wait_for(lambda: (folder / "booted").exists() or boot.poll() is not None)
        assert boot.poll() is None, log.read_text()
        slurm = Slurm(folder, boot.pid)
        wait_for(lambda: slurm.run("sinfo", "--noheader", "--partition=usual", "--format=%D %t") == "2 idle")
        yield slurm
