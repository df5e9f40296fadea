# Runs a batch job's command in the launcher's place: `attach.sh pipes|terminal COMMAND...`.
# shellcheck disable=SC2154 # processes.py sets job_path.
streams=$1
shift
if ! mkdir "${COSMIC_SCRATCH:-/dev/shm}/.cosmic-claimed" 2>/dev/null; then
    echo "cosmicac: the command has started unattached. See: cosmicac jobs logs $COSMIC_JOB_NAME" >&2
    exit 125
fi
# The launcher ends the container once this is closed, so also if this script is killed.
exec 4>/.cosmic/idle

# Signals are for the command. Every part of the pipeline is born ignoring them.
trap '' INT QUIT TERM VTALRM

run() {
    # Unlike ignoring them, catching them is not passed on to the command.
    trap : INT QUIT TERM VTALRM
    # This shell's own "Terminated" is no part of the command's output.
    exec 5>&2 2>/dev/null
    (PATH=$job_path exec /bin/sh -c 'exec "$@"' cosmicac "$@" 2>&5 3>&- 4>&- 5>&-)
    echo "exit $?" >>/.cosmic/record
    { read -r _ && read -r first; } </.cosmic/record
    if [ "$first" != signalled ]; then
        # What it left running would hold the pipes open. No program guards against this signal.
        kill -s VTALRM -- -1
    elif [ "$streams" = terminal ]; then
        # Its children may still be saving, and our end would hang up on them.
        read -r _ </.cosmic/idle
    fi
}

# When the client has gone, tee goes on with the log alone. It keeps its own stderr open as 5, so
# the tee of stderr, which this script waits for, ends last.
logged() {
    trap '' PIPE
    exec tee -a /.cosmic/output 4>&- 5>&2 2>/dev/null
}

if [ "$streams" = terminal ]; then
    run "$@"
else
    exec 3>&1
    { run "$@" | logged >&3; } 2>&1 | logged >&2
fi
exit 0
