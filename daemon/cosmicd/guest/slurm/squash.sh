# shellcheck shell=bash
# Turns a layer into a squashfs file: `unpack FOLDER TAR`, and then `pack FOLDER FILE`.
set -e
if [[ $1 = unpack ]]; then
    tar -xpf "$3" -C "$2" --no-same-owner --warning=none --anchored --exclude './dev/*'
    chmod 755 "$2"
    find "$2" ! -type l \( ! -readable -o -type d ! -perm -700 \) -exec chmod u+rwX {} \;
    exit
fi
# Apptainer 1.4 and later include mksquashfs.
PATH=$(apptainer buildcfg | sed -n 's/^LIBEXECDIR=//p')/apptainer/bin:$PATH:/usr/sbin:/sbin
# The limits spare the shared login node. gzip is what every kernel and squashfuse can read.
exec nice mksquashfs "$2" "$3" -noappend -no-progress -no-xattrs -all-root -pf "$2/../whiteouts" \
    -comp gzip -Xcompression-level 1 -processors 4 -mem 512M
