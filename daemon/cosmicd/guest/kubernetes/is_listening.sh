# Finds out whether anything listens on a TCP port: `PORT_IN_HEX`.
# Kubernetes's port forwarding cannot tell: it reports a refused connection only once that is used.
for table in /proc/net/tcp /proc/net/tcp6; do
    [ ! -r $table ] || while read -r _ address _ state _; do
        case $state$address in 0A*:"$1") exit 0 ;; esac
    done <$table
done
exit 1
