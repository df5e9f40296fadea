# Carries out a sync, from a tar on stdin: `FOLDER TOKEN`.
# The tar has the new files under `new`, four lists of names that end in NUL, and `complete`.
# Each file is moved into place whole. The names that a folder is in the way of are printed.
cd "$1" || exit
stage=$1/.cosmic-partial-$2
mkdir "$stage" || exit
trap 'trap "" HUP TERM; rm -rf "$stage"' EXIT
trap 'exit 1' HUP TERM
blocks=; tar --version 2>/dev/null | grep -q GNU && blocks='--warning=no-timestamp'
(umask 0 && tar $blocks -xpf - -C "$stage") || exit
[ -e "$stage/complete" ] || { echo 'the archive was cut short' >&2; exit 1; }
xargs -0 -r rm -f <"$stage/remove" || exit
xargs -0 -r rmdir <"$stage/remove-if-empty" 2>/dev/null
# shellcheck disable=SC2016
xargs -0 -r sh -c 'for name; do
    if [ -d "$name" ]; then printf "%s\0" "$name"; else mv -f "$0/$name" "$name" || exit 255; fi
done' "$stage/new" <"$stage/move" || exit
# Syncing the whole file system would wait for whatever the job is writing.
xargs -0 -r sync <"$stage/flush" 2>/dev/null || :
