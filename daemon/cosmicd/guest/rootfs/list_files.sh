# Lists the root disk, as records that each end in a NUL. The first record has "gnu" if the tools to
# pack layers are here, and then the mount points. Each later one has a file's ctime, size, type and
# path.
export LC_ALL=C PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH
exec 2>/dev/null
tools=other
find / -maxdepth 0 -printf '' && tools='find'
case $tools$(tar --version) in find*'GNU tar'*) echo gnu ;; *) echo other ;; esac
while read -r _ _ _ _ target _; do printf '%s\n' "$target"; done </proc/self/mountinfo
printf '\0'
if [ $tools = other ]; then
    find / -xdev -exec stat -c '%Z %s %A %n' {} + | tr '\n' '\0'
elif [ "$APPTAINER_CONTAINER" ]; then
    # An overlay image stores whole seconds, so a fraction lasts only while the kernel caches it.
    find / -xdev -printf '%Cs %s %y %p\0'
else
    exec find / -xdev -printf '%C@ %s %y %p\0'
fi
