# shellcheck disable=SC2154 # find_python.sh comes before this.
# Runs relay.py: `PROGRAM BYTES`. In a job that is being stopped, it would use up the grace.
! grep -q -e signalled -e ^exit /.cosmic/record && find_python && exec "$python" -BISc "$@"
