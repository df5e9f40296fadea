# Prints a line, then a tar: `PATH [TAR'S OPTIONS...]`.
# The first line is "absent", "no-tar", or the size in KiB. A folder's size is given up on if
# counting takes long.
[ -e "$1" ] || { echo absent; exit; }
command -v tar >/dev/null || { echo no-tar; exit; }
size=$(timeout 1 du -skH --apparent-size "$1" 2>/dev/null || timeout 1 du -skH "$1" 2>/dev/null)
echo "0${size%%[!0-9]*}"
export LC_ALL=C
blocks=; tar --version 2>/dev/null | grep -q GNU && blocks='-b 256 --no-unquote'
[ -z "$blocks" ] || blocks="$blocks --anchored"
if [ -d "$1" ]; then cd "$1" && shift && exec tar $blocks "$@" -cf - .; fi
cd "${1%/*}/" && exec tar $blocks -chf - "./${1##*/}"
