#!/bin/sh
# The first process under the container's init: `launcher.sh stay|batch|attached [COMMAND...]`.
# It must run in any image, so it keeps to POSIX sh and to tools that busybox has too.
#
# It appends to /.cosmic/record, which the daemon reads even when the container is gone:
#   started          the attempt has begun, and must never begin again
#   unready          its requirements or layers could not be installed
#   gpuless          the engine did not give it its GPUs
#   signalled        the container was told to end
#   calls            cosmicac.sh wants a way to the daemon
#   exit CODE        the command has ended
#   peak BYTES CACHE the most memory that its cgroup has had, and its page cache at the end
#   command CODE N   the command of a job that stays up has ended, after N retries
# shellcheck disable=SC2154 # /.cosmic/limits sets log_limit and retries.
mode=$1
shift
[ ! -s /.cosmic/record ] || exit 125
. /.cosmic/limits
image_path=$PATH
tools_path=/usr/sbin:/usr/bin:/sbin:/bin:$PATH

# All output goes through a pipe. A program that opens /dev/stdout would empty a file.
trap '' HUP INT QUIT TERM VTALRM
PATH=$tools_path /bin/sh /.cosmic/logger.sh "$log_limit" </.cosmic/output >/dev/null 2>&1 &
logger=$!
trap - HUP INT QUIT TERM VTALRM
exec >/.cosmic/output 2>&1 </dev/null
# A container that is kept after its job ends goes on running. This open pipe tells the two apart.
[ ! -p /.cosmic/alive ] || exec 9<>/.cosmic/alive

# The daemon's last sample is seconds old, and a short job has none. Under Slurm, which sets
# COSMIC_SCRATCH, these files are the whole node's.
note_peak() {
    [ -s /.cosmic/record ] && [ -z "$COSMIC_SCRATCH" ] || return
    cgroup=/sys/fs/cgroup cache=0
    if ! read -r peak <$cgroup/memory.peak; then
        cgroup=$cgroup/memory
        read -r peak <$cgroup/memory.max_usage_in_bytes || return
    fi
    # An engine that makes no cgroup shows some other's.
    is_ours=
    while read -r member; do [ "$member" != $$ ] || is_ours=1; done <$cgroup/cgroup.procs
    [ "$is_ours" ] || return
    while read -r name amount; do
        case $name in active_file | inactive_file) cache=$((cache + amount)) ;; esac
    done <$cgroup/memory.stat
    echo "peak $peak $cache" >>/.cosmic/record
}

# The logger ends once all that was written is in the log, unless some process keeps the pipe open.
finish_log() {
    exec >/dev/null 2>&1
    note_peak
    { sleep 5 && kill -s KILL "$logger"; } &
    wait "$logger"
}
trap finish_log EXIT

if [ -d /.cosmic/layers ] && ! /bin/sh /.cosmic/apply_layers.sh /.cosmic/layers/*; then
    echo unready >>/.cosmic/record
    exit 125
fi

PATH=$image_path
. /.cosmic/env
job_path=$PATH
PATH=$tools_path
[ ! -e /.cosmic/gpu.sh ] || . /.cosmic/gpu.sh

# ~/.cache leads to the owner's lasting cache. pip uses only a cache that its own uid owns. What an
# image has there stays, and then only the usual large caches are linked in beside it.
link_cache() {
    cache=/cosmic/cache/$(id -u)
    mkdir -p "$cache" || return
    [ "$HOME" != /workspace ] && [ ! -L "$HOME/.cache" ] || return
    rmdir "$HOME/.cache"
    [ -e "$HOME/.cache" ] || { ln -s "$cache" "$HOME/.cache"; return; }
    for tool in pip uv huggingface torch; do
        mkdir -p "$cache/$tool"
        [ -e "$HOME/.cache/$tool" ] || ln -s "$cache/$tool" "$HOME/.cache/$tool"
    done
}
link_cache 2>/dev/null
# What installing an editable package compiled among its sources.
[ ! -d /opt/cosmicac/workspace ] || cp -Ru /opt/cosmicac/workspace/. /workspace
if [ -e /.cosmic/install.sh ] && ! PATH=$job_path:$tools_path /bin/sh /.cosmic/install.sh; then
    echo unready >>/.cosmic/record
    exit 125
fi

# Whether any process may still be acting on SIGTERM. A shell on a terminal ignores that signal,
# so waiting for one would always use up the grace.
others_remain() {
    # The session that carries the log out of a pod stays to the end.
    read -r follower 2>/dev/null </.cosmic/follower || follower=
    for stat in /proc/[0-9]*/stat; do
        read -r line 2>/dev/null <"$stat" || continue
        case ${line%% *} in 1 | "$$" | "$logger") continue ;; esac
        # After the name come the state, the parent, the group, the session and the terminal.
        set -- ${line##*) }
        [ "$1" != Z ] && [ "$2" != "$logger" ] && [ "$4" != "$follower" ] || continue
        case $line in
        # It holds a terminal in a pod, and must outlast what runs there.
        *' (cosmicac-keeper) '*) continue ;;
        *' ('[bd]ash') '* | *' ('sh') '* | *' ('[azk]sh') '* | *' ('fish') '* | *' ('tcsh') '*)
            [ "$5" = 0 ] || continue
            ;;
        esac
        return 0
    done
    return 1
}

# A wrapper such as `sh -c 'cd x && python t.py; echo after'` passes no signal on, so every
# process gets its own.
end_all() {
    trap '' TERM
    echo signalled >>/.cosmic/record
    kill -s TERM -- -1 2>/dev/null
    kill -s CONT -- -1 2>/dev/null
    while others_remain; do sleep 0.05 2>/dev/null; done
    exit 143
}
trap end_all TERM
# On a full disk this waits for room. Without the word, the daemon would take the container for
# one that has never run, and its disk for one that may be thrown away.
until echo started 2>/dev/null >>/.cosmic/record; do sleep 1; done

# A client is expected to start the command, through attach.sh, which holds the pipe open until the
# command has ended. If none comes, it is run here after all. The folder makes sure that one does.
if [ "$mode" = attached ]; then
    claim=${COSMIC_SCRATCH:-/dev/shm}/.cosmic-claimed
    trap '' VTALRM
    (
        exec >/dev/null 2>&1
        sleep 15 && mkdir "$claim" && echo unattached >/.cosmic/idle
    ) &
    { read -r word </.cosmic/idle && [ "$word" = unattached ]; } &
    wait $! || exit 0
    trap - VTALRM
    mode="batch"
fi

run_command() {
    # sh starts background commands with SIGINT ignored, which GNU env can undo.
    restore=
    if env --default-signal=INT,QUIT true 2>/dev/null; then
        restore="$(command -v env) --default-signal=INT,QUIT"
    fi
    PATH=$job_path $restore /bin/sh -c 'exec "$@"' cosmicac "$@" 9<&- &
    wait $! 2>/dev/null
}

if [ "$mode" = batch ]; then
    run_command "$@"
    code=$?
    trap '' TERM
    # From the start, over whatever the job has put there. Emptying it could fail on a full disk.
    printf 'started\nexit %s\n' "$code" 1<>/.cosmic/record
    # What it left running would hold the pipe open. No program guards against this signal.
    kill -s VTALRM -- -1 2>/dev/null
    exit $code
fi

retried=0 pause=1
while [ $# -gt 0 ]; do
    run_command "$@"
    code=$?
    echo "command $code $retried" >>/.cosmic/record
    echo "cosmicac: the job's command exited with $code"
    # 130 is Ctrl-C, which is no crash.
    case $code in 0 | 130) break ;; esac
    [ $((retried += 1)) -le "$retries" ] || break
    sleep $pause &
    wait $!
    pause=$((pause < 150 ? 2 * pause : 300))
done

# Nobody writes to this pipe. Unlike `sleep`, a read from it needs no program in the image.
while :; do
    read -r _ <>/.cosmic/idle &
    wait $! 2>/dev/null
done
