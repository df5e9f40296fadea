# The first part of /.cosmic/env, which sets the defaults for a job's processes.
# Docker 29 can start a process with umask 0, and allows 1,024 open files unless it asks for more,
# which a DataLoader soon uses up.
[ "$(umask)" != 0000 ] || umask 022
# shellcheck disable=SC3045 # dash, bash and busybox all have these options.
{ [ "$(ulimit -Sn)" -ge 65536 ] || ulimit -Sn 524288 || ulimit -Sn "$(ulimit -Hn)"; } 2>/dev/null
# The variables of an environment that was built from uv.lock or environment.yml.
# shellcheck disable=SC1091
[ ! -r /opt/cosmicac/activate.sh ] || . /opt/cosmicac/activate.sh
if [ ! -w "${HOME:-/}" ]; then
    HOME=/cosmic/home/user$(id -u)
    export HOME
    # torch asks for the user's name, and fails for a uid that has neither an account nor this.
    id -un >/dev/null 2>&1 || export USER="${USER:-${HOME##*/}}"
fi
[ -w "${HOME:-/}" ] || export HOME=/workspace
[ "$HOME" != /workspace ] || { XDG_CACHE_HOME=/cosmic/cache/$(id -u); export XDG_CACHE_HOME; }
