# Functions for run.sh, srun, scontrol and scancel.
# $COSMIC_SBATCH_DIR is the folder of these scripts, and $COSMIC_SBATCH_STATE one that they write.

fail() {
    printf '%s: error: %s\n' "${program:-cosmicac}" "$1" >&2
    exit 1
}

# Runs a command, and notes its pid in a file: `with_pid_file FILE COMMAND...`.
# If `terminate_tasks` came too early to find that file, the command ends as if it had been found.
with_pid_file() {
    /bin/sh -c 'file=$1; shift; echo $$ >"$file"
        [ ! -e "${file%/*}/terminated" ] || exit 143
        exec "$@"' cosmicac "$@"
}

# Sets $family to the pid $1 and those of all its descendants.
find_family() {
    family=" $1 " has_grown=1
    while [ "$has_grown" ]; do
        has_grown=
        for stat in /proc/[0-9]*/stat; do
            read -r line 2>/dev/null <"$stat" || continue
            # shellcheck disable=SC2086 # After the name come the state and the parent.
            set -- "${line%% *}" ${line##*) }
            case $family in *" $1 "*) ;; *" $3 "*) family="$family$1 " has_grown=1 ;; esac
        done
    done
}

# Signals every process of the tasks that these pid files name: `signal_tasks SIGNAL FILE...`.
signal_tasks() {
    signal=$1
    shift
    # shellcheck disable=SC2086 # $family is a list.
    for file; do read -r pid <"$file" && find_family "$pid" && kill -s "$signal" $family; done 2>/dev/null
}

# Sends SIGTERM to a step's tasks, even those that have yet to start: `terminate_tasks FOLDER`.
terminate_tasks() {
    : >"$1/terminated"
    signal_tasks TERM "$1"/*.pid
}

signal_script() { read -r pid <"$COSMIC_SBATCH_STATE/script.pid" && kill -s "$1" "$pid"; }

is_this_job() {
    case $1 in "$SLURM_JOB_ID" | "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID") ;; *) false ;; esac
}

is_any_alive() {
    for pid in $family; do kill -0 "$pid" && return; done
    return 1
}

# Ends the script as Slurm does, with SIGTERM and after 30 s SIGKILL: `end_script EXIT_CODE`.
# That begins a second later, so that the caller gets its answer.
# shellcheck disable=SC2086 # $family is a list.
end_script() {
    read -r script 2>/dev/null <"$COSMIC_SBATCH_STATE/script.pid" || fail 'Use the first node.'
    mkdir "$COSMIC_SBATCH_STATE/ending" 2>/dev/null || return 0
    find_family "$script"
    {
        sleep 1
        kill -s TERM $family
        turns=0
        while is_any_alive && [ $((turns += 1)) -le 300 ]; do sleep 0.1; done
        kill -s KILL $family
        echo "$1" >"$COSMIC_SBATCH_STATE/ending/code"
    } </dev/null >/dev/null 2>&1 &
}

# Prints the names in a list such as "gpu[01-03,07],login", one on each line.
host_names() {
    rest=$1,
    while [ "$rest" ]; do
        name=${rest%%[[,]*}
        rest=${rest#"$name"}
        case $rest in
        \[*\]*)
            ranges=${rest%%\]*}, rest=${rest#*\]}
            ranges=${ranges#?}
            while [ "$ranges" ]; do
                range=${ranges%%,*} ranges=${ranges#*,}
                first=${range%-*}
                number=$(expr "$first" + 0)
                while [ "$number" -le "${range#*-}" ]; do
                    printf "%s%0${#first}d%s\n" "$name" "$number" "${rest%%,*}"
                    number=$((number + 1))
                done
            done
            ;;
        *) [ -z "$name" ] || printf '%s\n' "$name" ;;
        esac
        rest=${rest#*,}
    done
}

# Sets $path to a file name with its %j and the like filled in, and makes the file's folder.
make_path() {
    path='' rest=$1
    while case $rest in *%?*) ;; *) false ;; esac do
        path=$path${rest%%\%*} rest=${rest#*\%}
        width=${rest%%[!0-9]*}
        rest=${rest#"$width"}
        letter=${rest%"${rest#?}"} rest=${rest#?}
        case $letter in
        A) value=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID} ;;
        a) value=${SLURM_ARRAY_TASK_ID:-4294967294} ;;
        J) value=$SLURM_JOB_ID${SLURM_STEP_ID:+.$SLURM_STEP_ID} ;;
        j) value=$SLURM_JOB_ID ;;
        N) value=$SLURMD_NODENAME width=0 ;;
        n) value=$SLURM_NODEID ;;
        s) value=${SLURM_STEP_ID:-batch} ;;
        t) value=$SLURM_PROCID ;;
        u) value=$SLURM_JOB_USER width=0 ;;
        x) value=$SLURM_JOB_NAME width=0 ;;
        %) value=% width=0 ;;
        *) value=%$width$letter width=0 ;;
        esac
        while [ ${#value} -lt "${width:-0}" ] && [ ${#value} -lt 10 ]; do value=0$value; done
        path=$path$value
    done
    path=$path$rest
    case $path in ?*/*) mkdir -p -- "${path%/*}" ;; esac
}
