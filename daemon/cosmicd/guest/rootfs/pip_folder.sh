# Prints a tar of pip's user folder: `FOLDER [describe]`. With `describe`, it prints the size in
# KiB and a digest instead. It prints nothing if no package is installed there.
export LC_ALL=C PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH
[ -d "$1/lib" ] && cd "$1" || exit 0
if [ "$2" = describe ]; then
    digest=$(find ./* -type f ! -name '*.pyc' -exec stat -c '%Y %s %n' {} + | sort | sha256sum)
    echo "$(du -sk . | cut -f 1) ${digest%% *}"
    exit
fi
set -- ./*
for mark in ./.installed-*; do [ ! -e "$mark" ] || set -- "$@" "$mark"; done
tar -cf - "$@"
# GNU tar exits 1 if a file changed while it was read.
[ $? -le 1 ]
