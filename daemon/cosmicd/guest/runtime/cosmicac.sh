# shellcheck disable=SC2154 # find_python.sh comes before this.
# The `cosmicac` command inside a job.
fail() { echo "error: $1" >&2; exit 125; }
find_python || fail "In a job, cosmicac needs Python 3.10 or later. Install it, or run this outside \
with --from $COSMIC_JOB_NAME."
client=/.cosmic/client
if [ ! -d $client ]; then
    # On a cluster, the daemon sends the client once it sees "calls" in the record.
    client=/.cosmic/door/client turns=0
    grep -qx calls /.cosmic/record || echo calls >>/.cosmic/record
    until [ -S /.cosmic/door/daemon.sock ]; do
        [ $((turns += 1)) -le 1200 ] ||
            fail 'The daemon does not answer, and a job cannot start it. Any command outside does.'
        sleep 0.1
    done
fi
# -I and -S keep the job's own packages out. Bytecode goes to a folder that snapshots leave out.
compiled=${COSMIC_SCRATCH:-/dev/shm}/.cosmic-compiled-$(command -p id -u)
exec "$python" -ISX "pycache_prefix=$compiled" $client "$@"
