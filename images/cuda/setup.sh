#!/bin/sh
# All the work is here, not in the Dockerfile, because the daemon runs this in a container of the
# base image, where the proxies and certificates in daemon.toml apply.
set -eu
export DEBIAN_FRONTEND=noninteractive

apt-get update
apt-get install --yes --no-install-recommends ca-certificates git nano python3 python3-pip rsync
apt-get clean
rm -rf /var/lib/apt/lists/*
