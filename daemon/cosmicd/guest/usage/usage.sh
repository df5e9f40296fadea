# `usage` prints the resource use of all the job's processes, for when its cgroup cannot be read:
#   used UPTIME TICKS KIB READ WRITTEN;LOAD, MIB USED, MIB IN ALL, DRIVER, NAME;...
usage() {
    PATH=/usr/bin:/bin:$PATH
    ticks=0 kib=0 got=0 put=0
    for process in /proc/[0-9]*; do
        read -r line <"$process/stat" || continue
        set -- ${line##*) }
        ticks=$((ticks + ${12} + ${13} + ${14} + ${15}))
        # Pss splits shared pages among processes, so DataLoader workers' common memory counts once.
        while read -r name amount _; do
            case $name in Pss_Anon: | Pss_Shmem:) kib=$((kib + amount)) ;; esac
        done <"$process/smaps_rollup"
        while read -r name amount; do
            case $name in
            read_bytes:) got=$((got + amount)) ;;
            write_bytes:) put=$((put + amount)) ;;
            esac
        done <"$process/io"
    done 2>/dev/null
    read -r uptime _ </proc/uptime
    gpus=$(ask_gpus utilization.gpu,memory.used,memory.total,driver_version,name | tr '\n' ';')
    echo "used $uptime $ticks $kib $got $put;$gpus"
}
