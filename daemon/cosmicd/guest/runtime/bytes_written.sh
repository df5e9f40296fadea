# Prints how many bytes the container's processes have written to disks.
# A process's count includes the children that it has waited for.
total=0
for io in /proc/[0-9]*/io; do
    while read -r name count; do
        [ "$name" != write_bytes: ] || total=$((total + count))
    done 2>/dev/null <"$io"
done
echo $total
