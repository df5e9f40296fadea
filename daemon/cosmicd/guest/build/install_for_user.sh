# Installs requirements into /cosmic/pip, for a build whose root disk is read-only.
# Exits with 75 if python3 is in a virtual environment, where `pip install --user` does not work.
export PYTHONUSERBASE=/cosmic/pip PIP_PROGRESS_BAR=off PIP_DISABLE_PIP_VERSION_CHECK=1
export XDG_CACHE_HOME=/cosmic/cache/0 PIP_NO_WARN_SCRIPT_LOCATION=0
python3 -m pip --version >/dev/null 2>&1 ||
    { echo 'This image has no python3 with pip. Use one that has, or name none.' && exit 1; }
python3 -c 'import sys; sys.exit(sys.prefix != sys.base_prefix)' || exit 75
cd /workspace && python3 -m pip install --user -r /tmp/template/requirements.txt || exit 1
