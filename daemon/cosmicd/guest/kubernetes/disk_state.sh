# `disk_state` prints keep_disk.sh's last result, and how many seconds ago the disk was saved.
disk_state() {
    read -r state 2>/dev/null </.cosmic/disk/state || return
    now=$(date +%s)
    echo "disk $state $((now - $(date -r /.cosmic/disk/saved +%s 2>/dev/null || echo "$now")))"
}
