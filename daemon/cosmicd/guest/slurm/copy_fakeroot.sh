#!/bin/bash
# Copies the node's fakeroot, for package_manager.sh to use: `copy_fakeroot.sh FOLDER`.
# Apptainer's own way preloads fakeroot into every program, and fails if the image's libc differs.
exec 2>/dev/null
fakeroot=$(command -v fakeroot-sysv || command -v fakeroot) || exit
IFS=: read -ra folders < <("$fakeroot" printenv LD_LIBRARY_PATH)
library=$(find "${folders[@]}" -maxdepth 1 -name "$("$fakeroot" printenv LD_PRELOAD)" -print -quit)
cp "$library" "$1/libfakeroot.so"
cp "$(command -v faked-sysv || command -v faked)" "$1/faked"
cp "$fakeroot" "$1/fakeroot"
