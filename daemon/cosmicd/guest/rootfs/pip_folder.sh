# pip's own folder as a tar: `FOLDER`. With `describe`, its KiB and a digest of it, if it is in use.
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
# GNU's tar gives 1 if a file changed meanwhile.
[ $? -le 1 ]
