# Prints a tar of a path on a job's volume: `PATH`. It exits 44 if there is none.
mkdir -p /cosmic/output
[ -e "$1" ] || exit 44
set -f
path=$(readlink -f "$1"); cd "${path%/*}/" && LC_ALL=C exec tar ${gnu_tar-} -cf - -- "${path##*/}"
