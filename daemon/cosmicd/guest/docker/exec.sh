# Runs a command of `exec` on named pipes: `NAME COMMAND...`. It first prints its process id.
# The daemon puts hang_up.sh before this script. That watches the fourth pipe, and sends the command
# SIGHUP if the daemon closes the pipe without dismissing it.
pipes=/.cosmic/$1
shift
exec <"$pipes.0" >"$pipes.1" 2>"$pipes.2" 3<"$pipes.3"
(hang_up_unless_dismissed $$ <&3 >/dev/null 2>&1 &)
echo $$
. /.cosmic/env
exec "$@" 3<&-
