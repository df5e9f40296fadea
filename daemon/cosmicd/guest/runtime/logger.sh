# Copies stdin to the log, and keeps the log's disk use near a limit even while the daemon is down:
# `logger.sh BYTES`. It keeps reading after any error, since the job would otherwise block.
limit=$1 log=/.cosmic/log
export LC_ALL=C

copy_the_rest() {
    if command -v cat; then exec cat >>$log; fi
    while IFS= read -r line; do printf '%s\n' "$line"; done >>$log
    printf %s "$line" >>$log
}
# A shell exits if it cannot fork, as when the job has reached its limit on processes.
trap copy_the_rest EXIT
command -v dd && command -v wc || exit

# dd writes each read at once, and stops after at most 32 MiB. The function fails at the end of the
# input.
copy_some() {
    case $(exec dd bs=65536 count=512 2>&1 >>"$1") in 0+0*) return 1 ;; esac
}

is_overfull() {
    # shellcheck disable=SC2046 # The size is the first word.
    set -- $(exec du -kL $log)
    [ "${1:-0}" -gt $((limit / 1024 + 65536)) ]
}

# If the image cannot punch holes in a file, only the daemon can free the oldest output.
wait_for_room() {
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        is_overfull || return 0
        sleep 1
    done
    printf '\ncosmicac: the log is full and the daemon is away, so output is being dropped\n' >>$log
    while is_overfull; do copy_some /dev/null || return; done
}

while copy_some $log; do
    excess=$(($(exec wc -c <$log) - limit))
    [ $excess -gt 0 ] || continue
    case $(exec fallocate --help 2>&1) in
    *punch-hole*) fallocate --punch-hole --length $excess $log ;;
    *) wait_for_room ;;
    esac
done
