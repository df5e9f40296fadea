# A job container's first process: `pod.sh NAME gated|ungated LAUNCHER'S ARGUMENTS...`.
#
# It lays out /.cosmic as the launcher expects, and is its init. /.cosmic/record is the container's
# termination message, to which it adds what the daemon needs to know of the volume. SIGTERM goes on
# to the launcher, and SIGUSR1 kills the job's processes. After either, a disk that lasts is saved.
name=$1 gate=$2
shift 2
for each in /.cosmic-given/*; do ln -s "$each" /.cosmic/; done
(
    umask 0
    mkdir -p /cosmic/output /cosmic/checkpoints /cosmic/cache /cosmic/pip /cosmic/logs \
        /.cosmic/door &&
        : >>"/cosmic/logs/$name" && mkfifo /.cosmic/idle /.cosmic/output
) 2>>/.cosmic/record || { echo unwritable >>/.cosmic/record; exit 125; }
# The daemon has the logs of earlier attempts.
for each in /cosmic/logs/*; do [ "${each%.*}" = "/cosmic/logs/${name%.*}" ] || rm -f "$each"; done
ln -s "/cosmic/logs/$name" /.cosmic/log

trap 'exit 143' TERM USR1
# shellcheck disable=SC2154 # layers.sh sets wanted, over_root and is_cache.
unpack_environment() {
    . /.cosmic/layers.sh
    # The daemon brings those that are not there yet.
    for each in $wanted; do until [ -d "/.cosmic-layers/$each" ]; do sleep 0.1; done; done
    : >/.cosmic/has-layers
    for each in $over_root; do
        sh /.cosmic/unpack.sh "/.cosmic-layers/$each" || return
        [ "$is_cache" ] || rm -f "/.cosmic-layers/$each/files.tar"
    done
}
if [ -e /.cosmic/layers.sh ]; then
    unpack_environment >>/.cosmic/log 2>&1 &
    wait $! || { echo unlayered >>/.cosmic/record; exit 125; }
fi
if [ -e /.cosmic/keep_disk.sh ]; then
    sh /.cosmic/keep_disk.sh restore "$name" >>/.cosmic/log 2>&1 &
    wait $! || { echo unrestored >>/.cosmic/record; exit 125; }
    if [ "$(id -u) $(cat /.cosmic/disk/state)" = '0 kept' ] && [ ! -e /.cosmic/install.sh ]; then
        [ -d /cosmic/pip/lib ] || : >/.cosmic/pip-on-disk
    fi
fi

# No shard begins until all have their machines.
[ "$gate" = ungated ] || until [ -e /.cosmic/go ]; do sleep 0.1; done

sh /.cosmic/launcher.sh "$@" &
launcher=$!
trap 'kill -s TERM $launcher' TERM
trap 'kill -s KILL -- -1' USR1
while wait $launcher; code=$?; kill -0 $launcher 2>/dev/null; do :; done
trap '' TERM USR1
if [ -e /.cosmic/keep_disk.sh ]; then
    sh /.cosmic/keep_disk.sh save >>/.cosmic/log 2>&1
    disk_state >>/.cosmic/record
fi

# Waiting a moment for the daemon to take the last output saves a pod to fetch it.
size=$(($(wc -c </.cosmic/log)))
for turn in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30; do
    read -r taken 2>/dev/null </.cosmic/taken
    [ "${taken:-0}" -lt $size ] || break
    sleep 0.1
done
# And for up to 30 s, for a slow reader to take the last of a command's: see exec.sh.
turn=0
while set -- /.cosmic/draining.*; [ -e "$1" ] && [ $((turn += 1)) -le 600 ]; do sleep 0.05; done
for each in /cosmic/checkpoints/*; do
    [ ! -e "$each" ] || { echo checkpoint >>/.cosmic/record; break; }
done
[ -z "$(find /cosmic/checkpoints ! -type d | head -n 1)" ] || echo resumable >>/.cosmic/record
echo "logged $size" >>/.cosmic/record
exit $code
