#!/bin/bash
# A folder for an engine or a cluster that tests throw away. Needs root.
#
#   scratch.sh up   DIR   make it
#   scratch.sh down DIR   remove it, with all that it holds
#
# It is in memory where that is possible. On a disk, the end of any container flushes what all the
# tests have written. The daemons' state folders are not kept here, so they stay on a real disk.
set -euo pipefail

DIR=$2
LEAST_MEMORY_KB=$((15 << 20))

has_memory() { (($(awk '/^MemTotal/ {print $2}' /proc/meminfo) >= LEAST_MEMORY_KB)); }

# Tests give files extended attributes, which tmpfs takes only from Linux 6.6.
takes_attributes() { python3 -c 'import os, sys; os.setxattr(sys.argv[1], "user.a", b"")' "$DIR" 2>/dev/null; }

case $1 in
up)
    mkdir -p "$DIR"
    if has_memory && ! mountpoint -q "$DIR"; then
        mount -t tmpfs -o mode=755 scratch "$DIR"
        takes_attributes || umount "$DIR"
    fi
    ;;
down)
    if mountpoint -q "$DIR"; then umount --lazy "$DIR"; fi
    rm -rf --one-file-system "$DIR"
    ;;
*) echo "usage: scratch.sh up|down DIR" >&2 && exit 2 ;;
esac
