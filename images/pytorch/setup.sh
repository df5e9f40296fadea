#!/bin/sh
# All the work is here, not in the Dockerfile, because the daemon runs this in a container of the
# base image, where the proxies, certificates and pip settings in daemon.toml apply.
set -eu
export DEBIAN_FRONTEND=noninteractive

apt-get update
apt-get install --yes --no-install-recommends \
    ca-certificates git nano python-is-python3 python3 python3-pip rsync
apt-get clean
rm -rf /var/lib/apt/lists/*

# torch's wheels bring their own CUDA libraries, so the base needs none.
# pip cannot uninstall what apt installed: --ignore-installed puts newer versions in front instead.
PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore \
    pip3 install --no-cache-dir --ignore-installed torch numpy jupyterlab

install -D -m 644 "$(dirname "$0")/train.py" /opt/examples/train.py
