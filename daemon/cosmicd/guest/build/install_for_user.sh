# Installs a build's requirements into pip's own folder, where its root disk cannot be written.
export PYTHONUSERBASE=/cosmic/pip PIP_PROGRESS_BAR=off PIP_DISABLE_PIP_VERSION_CHECK=1
export XDG_CACHE_HOME=/cosmic/cache/0 PIP_NO_WARN_SCRIPT_LOCATION=0
python3 -m pip --version >/dev/null 2>&1 ||
    { echo 'This image has no python3 with pip. Use one that has, or name none.' && exit 1; }
python3 -c 'import sys; sys.exit(sys.prefix != sys.base_prefix)' || exit 75
cd /workspace && python3 -m pip install --user -r /tmp/template/requirements.txt || exit 1
