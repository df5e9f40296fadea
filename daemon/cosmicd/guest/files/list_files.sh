# Prints "SIZE MTIME ./NAME//" for each file, folder and link in a folder:
# `FOLDER [FIND'S OPTIONS...]`.
command -v stat >/dev/null && command -v find >/dev/null && cd "$1" || exit
shift
find . -mindepth 1 "$@" \( -type f -o -type d -o -type l \) \
    -exec stat -c '%s %Y %n//' {} + 2>/dev/null
# Files may go while they are listed.
exit 0
