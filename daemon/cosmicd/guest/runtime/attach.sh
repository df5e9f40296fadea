# Runs a batch job's command instead of the launcher: `attach.sh pipes|terminal COMMAND...`.
# shellcheck disable=SC2154 # processes.py sets job_path.
streams=$1
shift
if ! mkdir "${COSMIC_SCRATCH:-/dev/shm}/.cosmic-claimed" 2>/dev/null; then
    echo "cosmicac: the command has started unattached. See: cosmicac jobs logs $COSMIC_JOB_NAME" >&2
    exit 125
fi
# The launcher ends the container once this pipe is closed, even if this script was killed.
exec 4>/.cosmic/idle

# These signals are meant for the command, so the rest of the pipeline inherits ignoring them.
trap '' INT QUIT TERM VTALRM

run() {
    # The command would inherit ignored signals, but caught ones are reset to their defaults.
    trap : INT QUIT TERM VTALRM
    # Keep this shell's own "Terminated" message out of the command's output.
    exec 5>&2 2>/dev/null
    (PATH=$job_path exec /bin/sh -c 'exec "$@"' cosmicac "$@" 2>&5 3>&- 4>&- 5>&-)
    code=$?
    [ $code != 127 ] || . /.cosmic/not_found.sh 2>&5
    echo "exit $code" >>/.cosmic/record
    { read -r _ && read -r first; } </.cosmic/record
    if [ "$first" != signalled ]; then
        # Kill leftover processes, which would hold the pipes open. Programs do not catch SIGVTALRM.
        kill -s VTALRM -- -1
    elif [ "$streams" = terminal ]; then
        # The command's children may still be saving, and they would get SIGHUP if this script
        # ended.
        read -r _ </.cosmic/idle
    fi
}

# If the client disconnects, tee keeps writing to the log. Each tee holds its stderr open as
# descriptor 5, so that the tee for stderr, which this script waits for, ends last.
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
