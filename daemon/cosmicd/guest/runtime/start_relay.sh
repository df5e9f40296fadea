# shellcheck disable=SC2154 # find_python.sh comes before this.
# Runs relay.py: `PROGRAM BYTES`. It refuses in a job that is ending, since the launcher would wait
# for the relay until the grace period was over.
! grep -q -e signalled -e ^exit /.cosmic/record && find_python && exec "$python" -BISc "$@"
