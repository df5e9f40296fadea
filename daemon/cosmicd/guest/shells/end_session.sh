# Ends a shell and all that it started: `PID`.
# A shell's jobs have process groups of their own, so they are found by their terminal.
read -r line <"/proc/$1/stat" || exit
set -- ${line##*) }
terminal=$5
# List the processes first, since they lose their terminal once the shell has ended.
members=
for stat in /proc/[0-9]*/stat; do
    read -r line 2>/dev/null <"$stat" || continue
    set -- ${line##*) }
    [ "$5" != "$terminal" ] || [ "$5" = 0 ] || members="$members $stat"
done
signal_all() {
    found=1
    for stat in $members; do
        read -r line 2>/dev/null <"$stat" || continue
        set -- "$1" ${line##*) }
        [ "$2" != Z ] && kill -s "$1" "${line%% *}" && found=0
    done
    return $found
}
signal_all HUP
for _ in 1 2 3 4 5 6 7 8 9 10; do signal_all CONT || exit 0; sleep 0.2; done
signal_all KILL
