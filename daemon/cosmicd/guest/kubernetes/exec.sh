# Runs a command of `exec`: `exec.sh MARK COMMAND...`. It first prints its process group's id.
#
# When a command ends, Kubernetes closes its connection to the daemon, and a ping on the closed
# connection discards any output that is still unread. So after a lot of output, this script prints
# MARK and keeps running. The daemon sends USR2 once it has read the mark.
mark=$1 signalled=
shift
echo $$
trap : INT QUIT USR1 USR2 ALRM VTALRM
trap signalled=1 HUP TERM
# Keep this shell's own messages, such as "Terminated", out of the command's stderr.
exec 3>&2 2>/dev/null
(exec "$@" 2>&3 3>&-)
code=$?

# This counts the bytes that the command and its children wrote. A small output fits in the daemon's
# buffer, so it needs no wait.
{ read -r _ && read -r _ written; } <"/proc/$$/io"
[ ! "$signalled" ] && [ "${written:-1000000}" -gt 250000 ] || exit $code
true >"/.cosmic/draining.$$"
sleep 3600 >/dev/null 3>&- &
trap 'kill $!; rm -f "/.cosmic/draining.$$"; exit $code' EXIT
trap exit HUP INT TERM USR2
printf '\000%s' "$mark" >&3
wait
