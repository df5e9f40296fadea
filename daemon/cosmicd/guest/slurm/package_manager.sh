#!/bin/sh
# Wraps apt, dpkg, dnf and yum.
# If the user has no subordinate ids, a package can change a file's owner only under fakeroot. Only
# these programs get fakeroot's preloaded library, so that it cannot affect training.
here=${0%/*}
fake="sh $here/fakeroot -f $here/faked -l $here/libfakeroot.so"
if [ "$(wc -l </proc/self/uid_map)" = 1 ] && [ -z "$FAKEROOTKEY" ]; then
    # In an image that root built, apt's own folders belong to a uid that is not mapped here.
    mkdir -p /var/cache/apt.own/archives/partial /var/lib/apt/lists.own/partial
    export APT_CONFIG="$here/apt.conf"
    $fake true 2>/dev/null || fake=
else
    fake=
fi
FAKEROOTDONTTRYCHOWN=1 exec $fake "/usr/bin/${0##*/}" "$@"
