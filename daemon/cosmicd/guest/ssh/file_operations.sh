# File operations for sftp, one at a time: `sh -c "$(cat file_operations.sh)" cosmicac MARK`.
# It must run in any image, so it keeps to POSIX sh and what GNU coreutils and busybox share.
#
# A request is a line "MARK VERB COUNT", then COUNT arguments, one per line, in printf's %b escapes.
# The reply is the operation's output, then "MARK STATUS STDERR MARK" and a line break.
mark=$1
export LC_ALL=C
for tool in cat dd head stat; do
    command -v $tool >/dev/null || {
        echo "The image has no $tool, which sftp needs. Use \`cosmicac jobs cp\`." >&2
        exit 1
    }
done
exec 3>&1 2>/dev/null
FIELDS='%f %s %u %g %X %Y %h'
UMASK=$(umask)

# busybox's head copies a byte at a time, and an old dd cannot be made to wait for a whole block.
if dd if=/dev/null iflag=fullblock status=none; then
    take() { dd bs="$1" count=1 iflag=fullblock status=none; }
else
    take() { head -c "$1"; }
fi

refuse() { echo "$1" >&2; exit 1; }
must_exist() { [ -e "$1" ] || stat "$1" >/dev/null || exit; }
must_be_new() { [ ! -e "$1" ] && [ ! -L "$1" ] || refuse 'File exists'; }
must_be_no_folder() { [ ! -d "$1" ] || refuse 'Is a directory'; }
# Opening a named pipe would wait for ever.
must_be_file() {
    must_be_no_folder "$1"
    [ -f "$1" ] || [ -c "$1" ] || { stat -L "$1" >/dev/null && refuse 'Not a regular file'; } || exit
}

do_stat() { stat -L -c "$FIELDS" "$1"; }
do_lstat() { stat -c "$FIELDS" "$1"; }
do_statvfs() { stat -f -c '%s %S %b %f %a %c %d %l' "$1"; }
do_names() {
    stat -L "$1/." >/dev/null || exit
    [ -r "$1" ] || refuse 'Permission denied'
    cd -P "$1" && printf '%s/' * .[!.]* ..?*
}
# A file that was removed since it was listed is left out.
do_entries() { cd -P "$1" && shift && { stat -c "$FIELDS %n/" "$@" || true; }; }
do_realpath() { readlink -f "$1" || refuse 'No such file or directory'; }
do_readlink() { must_exist "$1"; readlink "$1" || refuse 'Not a link'; }

do_readable() { must_be_file "$1"; true <"$1"; }
do_writable() { must_be_file "$1"; true 4<>"$1"; }
# Creates a file, and prints the mode that it should get in the end. Until then its owner can read
# and write it, whatever that mode is.
do_create() {
    [ "$2" = any ] || must_be_new "$1"
    [ ! -e "$1" ] || { do_writable "$1"; exit; }
    mode=$((0$3 & ~UMASK))
    umask 077
    true >>"$1" && chmod "$(printf %o $((mode | 0600)))" "$1" && echo $mode
}
# dd copies nothing here: it moves the offset of a descriptor that the next command shares.
seek() { [ "$2" = 0 ] || said=$(dd bs=1 count=0 conv=notrunc "$1=$2" 2>&1 >&4) || refuse "$said"; }
do_read() { { seek skip "$2" 4>/dev/null && take "$3"; } <"$1"; }
write_at() {
    must_be_file "$1"
    if [ "$2" = end ]; then cat >>"$1"; else { seek seek "$2" 4>&1 && cat; } 1<>"$1"; fi
}
# The data follows the request. All of it is read even if the write fails, so that the next request
# can be parsed.
do_write() { take "$3" | { (write_at "$@") || { cat >/dev/null; exit 1; }; }; }
do_truncate() {
    must_be_file "$1"
    [ ! -f "$1" ] || said=$(dd if=/dev/null of="$1" bs=1 seek="$2" 2>&1) || refuse "$said"
}
do_sync() { sync "$1"; }

# GNU chmod keeps a folder's setgid bit unless the mode has five digits.
do_chmod() { chmod "0$2" "$1"; }
do_chown() { chown $3 "$2" "$1"; }
do_touch() {
    must_exist "$1"
    export TZ=UTC0
    touch -c $4 -a -t "$2" "$1" && touch -c $4 -m -t "$3" "$1"
}
do_mkdir() { umask "$(printf %o $((UMASK | 0777 & ~0$2)))" && mkdir "$1"; }
do_rmdir() { rmdir "$1"; }
do_remove() { must_exist "$1"; rm -f "$1"; }
do_rename() { must_be_new "$2"; mv "$1" "$2"; }
do_replace() { mv -f -T "$1" "$2"; }
do_symlink() { must_be_new "$2"; ln -s -- "$1" "$2"; }
do_link() { must_be_new "$2"; ln "$1" "$2"; }

while read -r given verb count && [ "$given" = "$mark" ]; do
    set --
    while [ $# -lt "$count" ] && IFS= read -r word; do
        case $word in *\\*) word=$(printf '%b.' "$word") && word=${word%.} ;; esac
        set -- "$@" "$word"
    done
    [ $# = "$count" ] || exit 1
    complaint=$("do_$verb" "$@" 2>&1 >&3)
    printf '%s %s %s %s\n' "$mark" $? "$complaint" "$mark"
done
