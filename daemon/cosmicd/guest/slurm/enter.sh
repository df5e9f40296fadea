#!/bin/bash
# shellcheck disable=SC2154 # host-env sets instance.
# A job step that runs a command in a shard's container: `enter.sh FILE pipes|terminal COMMAND...`.
# The exit code goes to FILE, since srun would add a line of its own to the output of a failure.
source "${0%/*}/host-env" || exit 125
result=$1 streams=$2
shift 2
# shard.sh handles Slurm's SIGTERM. If this script died of it, Slurm would kill the command at once.
trap : TERM
# Keep this shell's own messages, such as "Terminated", out of the command's stderr.
exec 3>&2 2>/dev/null
inside=(apptainer --silent exec --cleanenv --pwd /workspace)
if [[ $streams = terminal ]]; then
    (exec "${inside[@]}" "instance://$instance" "$@" 2>&3 3>&-)
else
    # With --unbuffered, srun makes stdout a PTY. `cat` hides that from the command.
    "${inside[@]}" "instance://$instance" "$@" 2>&3 3>&- | cat
fi
echo "${PIPESTATUS[0]}" >"$result"
