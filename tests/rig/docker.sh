#!/bin/bash
# A real, private Docker engine with stand-in GPUs, for tests. Needs root.
#
#   docker.sh up      DIR   start it (does nothing if it is up) and write DIR/env for `source`
#   docker.sh down    DIR   remove its containers and stop it; the images stay
#   docker.sh restart DIR   stop and start it as a service manager would: containers exit, and stay
#   docker.sh kill    DIR   end it and all it runs at once, as a power cut would; `up` is the reboot
#
# scripts/test installs what this needs. Keep DIR short: it holds sockets. Engines in sibling
# folders can run side by side, and share DIR/../cache. Any uid in the group of DIR/docker.sock can
# use the engine. It has a network namespace of its own, with no route out, because a second dockerd
# in the host's would rewrite the first one's firewall rules.
set -euo pipefail
umask 022

usage() { echo "usage: docker.sh up|down|restart|kill DIR" >&2; exit 2; }
die() { echo "docker.sh: $*" >&2; exit 1; }

[[ $# == 2 ]] || usage
((EUID == 0)) || die "an engine needs root. Use scripts/test, or sudo."

HERE=$(dirname "$(realpath "$0")")
DIR=$(realpath -m "$2")
CACHE=$(dirname "$DIR")/cache
# shellcheck source=tests/rig/images.sh
source "$HERE/images.sh"
CONTAINERD=$DIR/exec/containerd.sock
export DOCKER_HOST=unix://$DIR/docker.sock
# Each of these could point the client at the user's own engine, or at its keys.
unset DOCKER_CONTEXT DOCKER_TLS DOCKER_TLS_VERIFY DOCKER_CERT_PATH

is_up() { docker version &>/dev/null; }
has_image() { docker image inspect "$1" &>/dev/null; }

# dockerd, containerd and every shim have this engine's containerd socket as an argument. A pid file
# would not do: after a crash its number may belong to anything.
engine_pids() {
    # The pattern comes by stdin, or grep would find itself.
    # shellcheck disable=SC2062
    { grep -lszxF --file=- /proc/[0-9]*/cmdline <<<"$CONTAINERD" || true; } | cut -d/ -f3
}

pid_of() {
    local pid
    for pid in $(engine_pids); do
        if grep -qsx "$1" "/proc/$pid/comm"; then echo "$pid"; fi
    done
}

# A zombie counts as gone: in a CI container nothing may ever reap it.
wait_gone() {
    local pid deadline=$((SECONDS + 90))
    for pid; do
        while grep -qsE '^State:\s+[^ZX[:space:]]' "/proc/$pid/status"; do
            ((SECONDS < deadline)) || die "process $pid did not end. See $DIR/engine.log."
            sleep 0.05
        done
    done
}

container_cgroups() {
    local container
    for container in "$DIR"/data/containers/*/; do
        compgen -G "/sys/fs/cgroup/*/docker/$(basename "$container")" || true
    done | { grep -E '/[0-9a-f]{64}$' || true; }
}

cut_power() {
    local pids pid cgroup
    mapfile -t pids < <(engine_pids)
    ((${#pids[@]})) || return 0
    # Stopped first, so that no part of the engine sees another die and records it.
    kill -STOP "${pids[@]}" 2>/dev/null || true
    # A shim's children include its container's init, which takes the whole container with it.
    for pid in "${pids[@]}"; do mapfile -t -O "${#pids[@]}" pids < <(pgrep --parent "$pid"); done
    kill -KILL "${pids[@]}" 2>/dev/null || true
    # Under cgroup v1 a paused container, such as one being committed, dies only once it is thawed.
    for cgroup in $(container_cgroups); do
        if [[ -f $cgroup/freezer.state ]]; then echo THAWED >"$cgroup/freezer.state"; fi
    done
    wait_gone "${pids[@]}"
}

# What a reboot would forget.
clear_runtime_state() {
    local target
    findmnt --list --noheadings --output TARGET | sort -r | while read -r target; do
        case $target in "$DIR"/data | "$DIR"/data/* | "$DIR"/exec/*) umount --lazy "$target" ;; esac
    done
    container_cgroups | xargs -r rmdir 2>/dev/null || true
    rm -rf "$DIR/exec" "$DIR/dockerd.pid" "$DIR/docker.sock"
}

start_engine() {
    cut_power
    clear_runtime_state
    mkdir -p "$DIR/exec"
    # Left to its defaults, dockerd would take the host's settings and join the host's containerd.
    echo '{}' >"$DIR/daemon.json"
    printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' >"$DIR/containerd.toml"
    # shellcheck disable=SC2016
    PATH=$HERE:$PATH setsid -f unshare --net sh -ec '
        ip link set lo up
        containerd --config "$1/containerd.toml" --address "$2" \
            --root "$1/containerd" --state "$1/exec/containerd" &
        while [ ! -S "$2" ]; do kill -0 $!; sleep 0.05; done
        exec dockerd --config-file "$1/daemon.json" --containerd "$2" --group docker \
            --data-root "$1/data" --exec-root "$1/exec" --pidfile "$1/dockerd.pid" \
            --host "unix://$1/docker.sock"
    ' - "$DIR" "$CONTAINERD" </dev/null &>>"$DIR/engine.log"
    local deadline=$((SECONDS + 60))
    until is_up; do
        if ((SECONDS > deadline)); then
            tail "$DIR/engine.log" >&2
            cut_power
            die "the engine did not start. See $DIR/engine.log."
        fi
        sleep 0.1
    done
}

stop_engine() {
    local name pid
    for name in dockerd containerd; do
        for pid in $(pid_of "$name"); do
            kill "$pid"
            wait_gone "$pid"
        done
    done
    cut_power
    clear_runtime_state
}

build_driver() {
    local library=$DIR/nvml/libnvidia-ml.so.1
    if [[ $library -nt $HERE/nvml.c ]]; then return; fi
    mkdir -p "$DIR/nvml"
    gcc -shared -fPIC -o "$library.new" "$HERE/nvml.c"
    mv "$library.new" "$library"
}

case $1 in
up)
    build_driver
    is_up || start_engine
    has_image rig/python:1 || docker import "$(rootfs python)" rig/python:1 >/dev/null
    has_image rig/busybox:1 ||
        docker import --change 'USER 1000' --change 'ENTRYPOINT ["/bin/false"]' \
            "$(rootfs busybox)" rig/busybox:1 >/dev/null
    printf 'export DOCKER_HOST=%q LD_LIBRARY_PATH=%q\n' "$DOCKER_HOST" "$DIR/nvml" >"$DIR/env"
    ;;
down)
    if is_up; then
        # A removal that is already under way is refused, and must not leave the engine running.
        docker ps --all --quiet | xargs -r docker rm --force --volumes >/dev/null || true
    fi
    stop_engine
    ;;
restart)
    stop_engine
    start_engine
    ;;
kill) cut_power ;;
*) usage ;;
esac
