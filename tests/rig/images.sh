# shellcheck shell=bash
# The root file systems of the rigs' two images, made once in $CACHE with no registry.

# rig/python:1 is Debian with python3, pip, procps, rsync, nano and less.
python_rootfs() {
    mmdebstrap --quiet --variant=minbase --format=tar \
        --include=python3,python3-pip,procps,rsync,nano,less bookworm "$1"
}

# rig/busybox:1 has no bash. Its config has user 1000, and an ENTRYPOINT that fails.
busybox_rootfs() {
    local root=$1.d applet
    mkdir -p "$root/bin" "$root/usr/bin"
    install -d -m 1777 "$root/tmp"
    cp /bin/busybox "$root/bin/"
    for applet in $(busybox --list | grep -vx busybox); do ln -sf busybox "$root/bin/$applet"; done
    tar -C "$root" -cf "$1" .
    rm -r "$root"
}

# rootfs python|busybox: prints the tar's path.
rootfs() {
    local tar=$CACHE/$1-1.tar
    mkdir -p "$CACHE"
    (
        flock 8
        [[ -f $tar ]] || { "$1_rootfs" "$tar.new" >&2 && mv "$tar.new" "$tar"; }
    ) 8>"$tar.lock" && echo "$tar"
}
