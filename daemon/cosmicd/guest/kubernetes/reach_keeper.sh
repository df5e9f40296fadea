# Runs terminal_keeper.py, with the same arguments. It fails if the pod lacks that file or Python.
for python in /usr/bin/python3 /usr/local/bin/python3 /opt/conda/bin/python3 python3; do
    ! command -v $python >/dev/null || exec $python -IS /.cosmic/terminal_keeper.py "$@"
done
exit 127
