# Runs a command of `exec`: `COMMAND...`. It prints its process id, and then waits for a line.
# The command gets its own session, so that one signal can reach it and all its children.
! command -v setsid >/dev/null || own=setsid
exec $own /bin/sh -c 'echo $$; read -r _ || exit; . /.cosmic/env; exec "$@"' cosmicac "$@"
