# Sets $birth and $birth_ms to the formats with which stat prints a birth time under `PATH`.
# Other scripts begin with this one.
# shellcheck disable=SC2034
birth=%W birth_ms=%.3W
# On FUSE they print 0, for unknown. Apptainer's fuse-overlayfs never answers such a request.
[ "$(stat -f -c %t "$1" 2>/dev/null)" != 65735546 ] || birth=0 birth_ms=0
