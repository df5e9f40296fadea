# `find_python` sets $python to a Python that can run the client (3.10 or later), or fails.
find_python() {
    for python in python3 /usr/bin/python3 /usr/local/bin/python3 /opt/conda/bin/python3 python \
        python3.14 python3.13 python3.12 python3.11 python3.10; do
        case $("$python" -V 2>/dev/null) in 'Python 3.'[1-9][0-9]*) return ;; esac
    done
    return 1
}
