# `probe` prints the CPU ticks of all the job's processes, then each GPU's load if that can be read.
# `probe SESSION` leaves out the processes of that session, which the daemon started.
probe() {
    ticks=0 own=$1 PATH=/usr/bin:/bin:$PATH
    for stat in /proc/[0-9]*/stat; do
        read -r line 2>/dev/null <"$stat" || continue
        [ "${line%% *}" != $$ ] || continue
        set -- ${line##*) }
        [ "$4" = "$own" ] || ticks=$((ticks + ${12} + ${13} + ${14} + ${15}))
    done
    # shellcheck disable=SC2046 # One word for each GPU.
    set -- $(ask_gpus utilization.gpu)
    echo "probed $ticks $*"
}
