# Describes the root disk, as records that each end in a NUL. The first says whether layers can be
# packed here, and has the mounts. Each other is a file: its ctime, size, type and path.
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
    # An overlay image forgets the fractions of a second, once the kernel's cache has.
    find / -xdev -printf '%Cs %s %y %p\0'
else
    exec find / -xdev -printf '%C@ %s %y %p\0'
fi
# With whole seconds, a file that changes later must land in another one.
sleep 1
