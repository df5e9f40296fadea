# Prints how many bytes the container's processes have written to disks, and how many are in
# the files that they have removed and still hold open.
# A process's count includes the children that it has waited for.
total=0
for io in /proc/[0-9]*/io; do
    while read -r name count; do
        [ "$name" != write_bytes: ] || total=$((total + count))
    done 2>/dev/null <"$io"
done
# Files in memory, such as a DataLoader's batches, take no room on a disk.
unlinked=$(
    find /proc/[0-9]*/fd -lname '* (deleted)' ! -lname '/dev/*' ! -lname '/memfd:*' \
        -exec stat -L -c '%d:%i %b' {} + 2>/dev/null | sort -u | {
        sum=0
        while read -r _ blocks; do sum=$((sum + 512 * blocks)); done
        echo $sum
    }
)
echo $total "$unlinked"
