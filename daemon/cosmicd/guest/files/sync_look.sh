# Says what each name on stdin is now: `FOLDER`. Names and answers end in NUL.
# An answer is empty for nothing, or a letter and then a link's target or a file's SHA-256.
cd "$1" || exit
for tool in xargs sha256sum readlink tar; do
    command -v $tool >/dev/null || { echo "its image has no $tool" >&2; exit 1; }
done
# shellcheck disable=SC2016
exec xargs -0 -r sh -c 'for name; do
    if [ -L "$name" ]; then printf l; readlink -n "$name"
    elif [ -d "$name" ]; then printf d
    elif [ -f "$name" ]; then printf f; sha256sum <"$name"
    elif [ -e "$name" ]; then printf o
    fi
    printf "\0"
done' cosmicac
