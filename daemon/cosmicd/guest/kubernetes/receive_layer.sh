# Unpacks a layer from a tar on stdin: `ID`. The folder is named ID only once it is complete.
PATH=/usr/bin:/bin:$PATH
cd /.cosmic-layers && [ ! -d "$1" ] || exit 0
umask 0
rm -rf "$1.new" && mkdir "$1.new" || exit
if tar -xof - -C "$1.new" && [ -e "$1.new/mounts" ] && chmod a+r "$1.new"/*; then
    sync "$1.new"/* 2>/dev/null
    exec mv "$1.new" "$1"
fi
rm -rf "$1.new"
exit 1
