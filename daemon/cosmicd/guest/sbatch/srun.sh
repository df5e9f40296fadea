#!/bin/sh
# Runs a command once for each task, on the job's nodes: `srun [OPTION...] COMMAND...`.
program=srun
# shellcheck source=daemon/cosmicd/guest/sbatch/common.sh
. "$COSMIC_SBATCH_DIR/common.sh"
state=$COSMIC_SBATCH_STATE
tasks='' per_node='' node_count='' named='' skipped=0 step_gpus='' task_gpus=$SLURM_GPUS_PER_TASK
output='' error='' labels='' kills='' takes_turns='' overlaps=$SLURM_STEP_ID

count_in() {
    case $1 in '' | *[!0-9]* | 0?*) fail "$option needs a number, not '$value'." ;; esac
    count=$1
}

export_listed() {
    rest=$1,
    while [ "$rest" ]; do
        # shellcheck disable=SC2163 # The item is NAME=VALUE.
        case ${rest%%,*} in *=*) export "${rest%%,*}" ;; esac
        rest=${rest#*,}
    done
}

take_option() {
    case $option in
    -n | --ntasks) count_in "$value" && tasks=$count ;;
    -N | --nodes) count_in "${value%-*}" && node_count=$count ;;
    --ntasks-per-node | --tasks-per-node) count_in "$value" && per_node=$count ;;
    -c | --cpus-per-task) count_in "$value" && export SLURM_CPUS_PER_TASK="$count" ;;
    -w | --nodelist) named=$(host_names "$value") ;;
    -r | --relative) count_in "$value" && skipped=$count ;;
    --gpus-per-task) count_in "${value##*:}" && task_gpus=$count ;;
    -G | --gpus | --gpus-per-node) count_in "${value##*:}" && step_gpus=$count ;;
    --gres) case $value in gpu*:[0-9] | gpu*:[1-9][0-9]) step_gpus=${value##*:} ;; esac ;;
    -o | --output) output=$value ;;
    -e | --error) error=$value ;;
    -D | --chdir) cd -- "$value" || exit 1 ;;
    --export) export_listed "$value" ;;
    -l | --label) labels=1 ;;
    -K | --kill-on-bad-exit) [ "$value" = 0 ] || kills=1 ;;
    --exclusive | --exact) takes_turns=1 ;;
    --overlap) overlaps=1 ;;
    --mpi) [ "$value" = none ] || fail 'cosmicac does not join MPI ranks. Use mpirun.' ;;
    # These change only where or how fast a task runs.
    -[ACEJOQWXkmpqstuv] | --*bind | --mem* | --cpu* | --gres-flags | --hint | --distribution) ;;
    --job-name | --jobid | --account | --partition | --qos | --constraint | --time | --wait) ;;
    --unbuffered | --verbose | --quiet | --pty | --no-kill | --over* | --whole | --open-mode) ;;
    --*-per-core | --*-per-socket | --network | --preserve-env) ;;
    *) fail "$option is not supported under cosmicac. Remove it." ;;
    esac
}

while case $1 in -?*) ;; *) false ;; esac do
    option=$1 value=
    shift
    case $option in
    --) break ;;
    --*=*) value=${option#*=} option=${option%%=*} ;;
    --label | --unbuffered | --exclusive | --exact | --over* | --pty | --verbose | --quiet) ;;
    --kill-on-bad-exit | --no-kill | --preserve-env | --whole | -[EKOQXklsuv]) ;;
    -[EOQXklsuv]?*) set -- "-${option#-?}" "$@" && option=${option%"${option#-?}"} ;;
    --* | -?) value=$1 && [ $# -gt 0 ] && shift ;;
    *) value=${option#-?} && option=${option%"$value"} ;;
    esac
    take_option
done
[ $# -gt 0 ] || fail 'No command was given.'

# $places has NAME:TASKS for each node that the step may use.
places='' unplaced=$COSMIC_SBATCH_TASKS' ' available=0
for node in $(host_names "$SLURM_JOB_NODELIST"); do
    count=${unplaced%% *} unplaced=${unplaced#* }
    [ $((skipped -= 1)) -lt 0 ] || continue
    [ -z "$named" ] || echo "$named" | grep -qxF -- "$node" || continue
    places="$places $node:$count" available=$((available + 1))
done
nodes=${node_count:-$available}
[ "$nodes" -gt 0 ] && [ "$nodes" -le "$available" ] && [ "$tasks" != 0 ] ||
    fail "The job's nodes are $SLURM_JOB_NODELIST, which is not what this step asks for."
[ -z "$tasks" ] || [ "$tasks" -ge "$nodes" ] || nodes=$tasks

number=0
until mkdir "$state/step.$number" 2>/dev/null; do
    [ -d "$state/step.$number" ] || fail "$state cannot be written."
    number=$((number + 1))
done
step=$state/step.$number slots=
# shellcheck disable=SC2086 # $slots is a list.
release_slots() { [ -z "$slots" ] || (cd "$state" && rmdir $slots); slots=; }
trap release_slots EXIT
trap 'exit 143' HUP INT TERM

# A node has a slot for each of its tasks. This takes $tasks neighbouring ones of the node $1, among
# the first $2, and sets $first_slot.
take_slots() {
    first_slot=0
    while [ $((first_slot + tasks)) -le "$2" ]; do
        slot=$first_slot
        while mkdir "$state/slot.$1.$slot" 2>/dev/null; do
            slots="$slots slot.$1.$slot"
            [ $((slot += 1)) -lt $((first_slot + tasks)) ] || return 0
        done
        release_slots
        first_slot=$((first_slot + tasks))
    done
    return 1
}

# Steps that each use a part of the job, as with `srun -n1 ... &` in a loop, wait for their turn
# and get different GPUs.
first_slot=0 most=${COSMIC_SBATCH_TASKS%% *}
if [ "$nodes" = 1 ] && [ -z "$named$overlaps" ] && [ "${tasks:-$((most + 1))}" -le "$most" ] &&
    { [ "$takes_turns" ] || [ "$tasks" -lt "$most" ] || [ "$available" -gt 1 ]; }; then
    until [ "$slots" ]; do
        for place in $places; do
            count=${place#*:}
            if [ "${step_gpus:-0}" -gt 0 ] && [ "${SLURM_GPUS_ON_NODE:-0}" -ge "$step_gpus" ]; then
                with_gpus=$((SLURM_GPUS_ON_NODE / step_gpus * tasks))
                [ "$count" -le $with_gpus ] || count=$with_gpus
            fi
            take_slots "${place%:*}" "$count" && places=$place && break
        done
        [ "$slots" ] || sleep 0.2
    done
fi

names='' counts='' total=0 index=0
for place in $places; do
    [ $index -lt "$nodes" ] || break
    count=${per_node:-${place#*:}}
    [ -z "$tasks" ] || count=$((tasks / nodes + (index < tasks % nodes)))
    names="$names,${place%:*}" counts="$counts,$count"
    total=$((total + count)) index=$((index + 1))
done
names=${names#,} counts=${counts#,}
export SLURM_STEP_ID=$number SLURM_STEPID=$number SLURM_STEP_NODELIST="$names"
export SLURM_NTASKS=$total SLURM_NPROCS=$total SLURM_STEP_NUM_TASKS=$total
export SLURM_NNODES="$nodes" SLURM_STEP_NUM_NODES="$nodes"
export SLURM_TASKS_PER_NODE="$counts" SLURM_STEP_TASKS_PER_NODE="$counts"
export SLURM_LAUNCH_NODE_IPADDR="$SLURMD_NODENAME" SLURM_SRUN_COMM_HOST="$SLURMD_NODENAME"
[ -z "$per_node" ] || export SLURM_NTASKS_PER_NODE="$per_node"
this_node=$SLURMD_NODENAME

labelled() {
    trap '' HUP TERM
    while IFS= read -r line || [ "$line" ]; do printf '%s: %s\n' "$SLURM_PROCID" "$line"; done
}

run_task() {
    # Each task is signalled through its pid file. This shell stays to note its exit code.
    trap : HUP TERM
    if [ "$task_gpus" ]; then
        set -- $(((first_slot + SLURM_LOCALID) * task_gpus)) "$task_gpus" "$@"
    else
        set -- $((first_slot / total * ${step_gpus:-0})) "${step_gpus:-0}" "$@"
    fi
    set -- /bin/sh "$COSMIC_SBATCH_DIR/task.sh" "$@"
    [ "$SLURMD_NODENAME" = "$this_node" ] ||
        set -- "$COSMIC_SBATCH_PYTHON" -I "$COSMIC_SBATCH_DIR/nodes.py" run "$SLURMD_NODENAME" "$@"
    with_pid_file "$step/$SLURM_PROCID.pid" "$@"
    code=$?
    rm -f "$step/$SLURM_PROCID.pid"
    echo $code >"$step/$SLURM_PROCID.code"
    [ $code = 0 ] || [ -z "$kills" ] || terminate_tasks "$step"
}

start_task() (
    trap : HUP TERM
    [ "$SLURM_PROCID" = 0 ] && exec <&3
    exec 3<&-
    [ -z "$output" ] || { make_path "$output" && exec >>"$path" 2>&1; }
    [ -z "$error" ] || { make_path "$error" && exec 2>>"$path"; }
    [ "$labels" ] || { run_task "$@"; exit; }
    { run_task "$@" 2>&1 >&4 4>&- | labelled >&2 4>&-; } 4>&1 | labelled
)

end_tasks() {
    # When the whole job is ending, every process has had SIGTERM already.
    [ -d "$state/ending" ] || grep -qs signalled "${COSMIC_SBATCH_DIR%/*}/record" ||
        terminate_tasks "$step"
}
trap end_tasks HUP INT TERM
trap 'signal_tasks USR1 "$step"/*.pid' USR1
trap 'signal_tasks USR2 "$step"/*.pid' USR2
exec 3<&0
export SLURM_PROCID=0 SLURM_NODEID=0 SLURM_LOCALID SLURMD_NODENAME
counts=$counts,
for SLURMD_NODENAME in $(host_names "$names"); do
    SLURM_LOCALID=0
    while [ $SLURM_LOCALID -lt "${counts%%,*}" ]; do
        (trap : HUP TERM && start_task "$@") &
        SLURM_LOCALID=$((SLURM_LOCALID + 1)) SLURM_PROCID=$((SLURM_PROCID + 1))
    done
    counts=${counts#*,} SLURM_NODEID=$((SLURM_NODEID + 1))
done
until wait; do :; done

highest=0 task=0
while [ $task -lt $total ]; do
    read -r code 2>/dev/null <"$step/$task.code" || code=1
    [ "$code" = 0 ] || echo "srun: error: task $task exited with $code" >&2
    [ "$code" -le $highest ] || highest=$code
    task=$((task + 1))
done
exit "$highest"
