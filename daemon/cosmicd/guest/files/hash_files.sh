# Hashes the start of some files: `PATH`. Stdin has a length and then a name for each, as for
# stat_files.sh.
# It prints "file INODE SIZE BIRTH MTIME SHA256" for each, and "open INODE" for each file that
# a process has open for writing. That list is made before and after, since writers come and go.
list_open_files() {
    # The link for a descriptor has the write bit if the descriptor can be written.
    find /proc/[0-9]*/fd -type l -perm -200 -exec stat -L -c 'open %d:%i' {} + 2>/dev/null
}
cd "${1%/*}/" || exit 0
list_open_files
# shellcheck disable=SC2016
xargs -0 -r -n 2 sh -c '
    status=$(stat -L -c "%d:%i %s $0 %.3Y" "$2" || echo - 0 0 0)
    echo "file $status $(head -c "$1" "$2" | sha256sum)"
' "${birth_ms:?}" 2>/dev/null
list_open_files
exit 0
