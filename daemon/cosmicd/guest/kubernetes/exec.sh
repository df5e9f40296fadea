# Runs a command of `exec`: `exec.sh MARK COMMAND...`. It first prints its process group's id.
#
# When a command ends, Kubernetes closes its connection. Whatever the daemon's side then sends, such
# as the end of stdin or a ping, can discard the output and status that are still on their way, and
# Kubernetes reports a lost status as success. So this script prints MARK with the command's exit
# code, waits until the daemon has no more to send, and never exits 0.
mark=$1 signalled=
shift
# containerd can miss the end of a stdin that has had no data, so the daemon sends a line first.
read -r _
echo $$
trap : INT QUIT USR1 USR2 ALRM VTALRM
trap signalled=1 HUP TERM
# Keep this shell's own messages, such as "Terminated", out of the command's stderr.
exec 3>&2 2>/dev/null
(exec "$@" 2>&3 3>&-)
code=$?

# print_mark WAITS_FOR: that is a letter of `WaitsFor` in process.py.
print_mark() { printf '\000%s%03d%s' "$mark" "$code" "$1" >&3; }

# This counts the bytes that the command and its children wrote.
{ read -r _ && read -r _ written; } <"/proc/$$/io"
if [ "$signalled" ]; then
    print_mark n
elif [ "${written:-1000000}" -le 250000 ]; then
    # A small output fits in the daemon's buffer, and is there before a ping can come.
    print_mark i
    cat >/dev/null
else
    true >"/.cosmic/draining.$$"
    sleep 3600 >/dev/null 3>&- &
    trap 'kill $!; rm -f "/.cosmic/draining.$$"; exit 1' EXIT
    trap exit HUP INT TERM USR2
    print_mark s
    cat >/dev/null
    wait
fi
exit 1
