#!/bin/bash
# Runs `tunery tune` on a Ray cluster that spans the allocation. See docs/deploying.md.
#
#   sbatch --nodes=4 --gpus-per-node=8 infra/tune.sbatch model.log --store /shared/tunery-store
#
#SBATCH --job-name=tunery
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@180
#SBATCH --open-mode=append

# shellcheck disable=SC2317 # traps and srun call the functions
set +x # a trace would put the token in the log
set -u

readonly START_S=600
readonly MAX_RESTARTS=${TUNERY_MAX_RESTARTS:-20}

say() {
    echo "tune.sbatch: $*" >&2
}

# Waits for a child of this shell, and kills it after $2 seconds.
reap() {
    local deadline=$((SECONDS + $2))
    while kill -0 "$1" 2>/dev/null; do
        ((SECONDS < deadline)) || kill -KILL "$1"
        sleep 0.2
    done
}

# A driver whose head has gone first may not end by itself.
stop() {
    [[ -n $1 ]] && kill -TERM "$1" 2>/dev/null && reap "$1" 20
}

# The address that Slurm has for this node. Debian resolves a host's own name to loopback, which others cannot use.
own_address() {
    local name
    name=$(scontrol show node "$SLURMD_NODENAME" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
    { getent ahostsv4 "$name" | cut -d ' ' -f 1; hostname -I | tr ' ' '\n'; } | grep -m 1 -v -e '^127\.' -e '^$'
}

# With grpcio installed a head serves Ray's client, on a port that cannot be 0. Without it, Ray refuses the flag.
client_port() {
    "$(dirname "$(realpath "$(command -v tunery)")")/python3" -c \
        'import grpc, socket; print(socket.create_server(("", 0)).getsockname()[1])' 2>/dev/null
}

# Runs on every node, and is the head on the node named $1. The others read the head's address from stdin.
# It prints that address once it is up, or `failed`. It stops when stdin ends.
serve_node() {
    folder=$(mktemp -d /tmp/tunery-XXXXXX) || { echo failed; exit 1; } # not TMPDIR: a socket's path must be short
    node=
    trap 'trap "" TERM; stop "$node"; rm -rf "$folder"' EXIT
    trap 'exit 0' TERM

    # Slurm may give one mask under both vendors' names, but HIP would apply CUDA's within ROCr's.
    if [[ -n ${ROCR_VISIBLE_DEVICES-} && ! -e /dev/nvidiactl ]]; then
        unset CUDA_VISIBLE_DEVICES
    fi

    # Ray would wait 30 s for work under way, which is all that Slurm usually allows.
    export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=5

    # Port 0 is any free one. Ray would start an idle process for each CPU that it is told of.
    local address port announced='' flags=(
        --temp-dir="$folder" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" --num-cpus=1 --object-store-memory=$((512 << 20))
        --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0
    )
    if [[ $SLURMD_NODENAME == "$1" ]]; then
        address=$(own_address)
        port=$(client_port) && flags+=(--ray-client-server-port="$port")
        flags=(-- --port=0 --node-ip-address="${address:-127.0.0.1}" "${flags[@]}")
    else
        read -r address || exit 0
        flags=(--address "$address" -- "${flags[@]}")
    fi
    tunery node "${flags[@]}" >"$folder/node.log" 2>&1 &
    node=$!

    while kill -0 "$node" 2>/dev/null; do
        if [[ -z $announced && -s $folder/ray_current_cluster ]]; then
            announced=$(<"$folder/ray_current_cluster")
            echo "$announced"
        fi
        read -r -t 1 _ || (($? > 128)) || exit 0 # above 128 is the timeout
    done
    node=
    say "Ray ended on $SLURMD_NODENAME:"
    tail -n 30 "$folder/node.log" >&2
    [[ -n $announced ]] || echo failed
    exit 1
}

start_cluster() {
    # Slurm keeps this file on the first node only, so the others get the functions as text.
    coproc NODES {
        exec srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --whole \
            --export=ALL --input=all --kill-on-bad-exit=0 --wait=0 --mpi=none \
            bash -c "$(declare -f say reap stop own_address client_port serve_node); serve_node \"\$1\"" node "$SLURMD_NODENAME"
    }
    step=$NODES_PID
    exec {from_nodes}<&"${NODES[0]}"- {to_nodes}>&"${NODES[1]}"-

    if ! read -r -t "$START_S" -u "$from_nodes" head || [[ $head == failed ]]; then
        requeue_if_preempted
        say "Ray's head did not start"
        exit 2
    fi
    echo "$head" >&"$to_nodes"

    local answer waiting up=1
    for ((waiting = SLURM_JOB_NUM_NODES - 1; waiting > 0; waiting--)); do
        read -r -t "$START_S" -u "$from_nodes" answer || break
        [[ $answer == failed ]] || ((++up))
    done
    say "$up of $SLURM_JOB_NUM_NODES nodes are up at $head, after $restarts restarts"
}

# The driver goes first, so that it stores what it holds.
stop_all() {
    trap '' TERM USR1
    stop "$driver"
    if [[ -n $to_nodes ]]; then
        exec {to_nodes}>&-
        reap "$step" 45
    fi
    driver='' to_nodes=''
}

requeue() {
    stop_all
    say "$1, so the job goes back in the queue"
    scontrol requeue "$job" || say "it cannot be requeued; submit the same command again to resume"
    exit 75
}

on_time_limit() {
    ((restarts >= MAX_RESTARTS)) || requeue "time is nearly up"
    say "time is up after $restarts restarts; submit the same command again to resume"
    exit 75
}

# With a grace time Slurm signals the nodes and not this script, and does not requeue a job that then ends.
requeue_if_preempted() {
    if scontrol show job "$job" | grep -q ' PreemptTime=[0-9]'; then
        requeue "it is being preempted"
    fi
}

if [[ -z ${SLURM_JOB_ID-} || -z ${SLURMD_NODENAME-} || $# -eq 0 ]]; then
    say "usage: sbatch [SLURM FLAG...] tune.sbatch INPUT... [FLAG OF tunery tune...]"
    exit 2
fi
if ! command -v tunery >/dev/null; then
    say "tunery is not on PATH; activate its environment before sbatch"
    exit 2
fi

RAY_AUTH_TOKEN=$(od -A n -N 32 -v -t x1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token

# One task of an array has the id of the whole array.
job=$SLURM_JOB_ID
[[ -z ${SLURM_ARRAY_JOB_ID-} ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

driver='' to_nodes='' restarts=${SLURM_RESTART_COUNT:-0}
trap stop_all EXIT
trap 'exit 143' TERM
trap on_time_limit USR1

start_cluster
# On an AMD host Ray refuses ROCr's mask without HIP's, even in a driver, which uses no GPU.
HIP_VISIBLE_DEVICES=${HIP_VISIBLE_DEVICES-} tunery tune --address "$head" "$@" {to_nodes}>&- {from_nodes}<&- &
driver=$!
while kill -0 "$driver" 2>/dev/null && kill -0 "$step" 2>/dev/null; do
    sleep 1
done
kill -0 "$step" 2>/dev/null || requeue_if_preempted # without Ray, the driver would take a minute to give up
wait "$driver"
status=$?
driver=
((status == 0)) || requeue_if_preempted
exit "$status"
