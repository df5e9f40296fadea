# shellcheck shell=bash
# What the tests and the benchmarks both run on. All of it lives in $COSMIC_TEST_DIR.
set -euo pipefail
# Tests run the installed command as an unprivileged uid, which must be able to read all of it.
umask 022

ROOT=$(dirname "$(dirname "$(realpath "$0")")")
COSMIC_TEST_DIR=$(realpath -m "${COSMIC_TEST_DIR:-/var/tmp/cosmicac-test}")
VENV=$COSMIC_TEST_DIR/venv
WHEELS=$COSMIC_TEST_DIR/wheels
TORCH=torch==2.13.0
TRAINERS=(transformers==5.27.1 accelerate==1.16.0 lightning==2.6.6 tensorboard==2.22.0)
PATH=$PATH:/usr/sbin:/sbin
# shellcheck source=scripts/lib.sh
source "$ROOT/scripts/lib.sh"

install_packages() {
    local missing=() package
    for package; do
        has_package "$package" || missing+=("$package")
    done
    if ((${#missing[@]})); then apt_install "${missing[@]}"; fi
}

# Debian's services for these stay idle, having no slurm.conf. The rig runs its own.
install_slurm() {
    install_packages slurmctld slurmd slurmdbd slurm-client munge \
        mariadb-server-core mariadb-client-core uidmap fuse2fs
}

install_chromium() { install_packages chromium fonts-dejavu-core libnss3-tools; }

install_firefox() {
    local driver=$COSMIC_TEST_DIR/geckodriver
    install_packages firefox-esr
    [[ -x $driver/bin/geckodriver ]] || quietly micromamba create -q -y -p "$driver" -c conda-forge geckodriver
}

install_code_server() {
    local folder=$COSMIC_TEST_DIR/code-server
    [[ -x $folder/bin/code-server ]] || quietly micromamba create -q -y -p "$folder" -c conda-forge code-server
}

install_seaweedfs() {
    local folder=$COSMIC_TEST_DIR/seaweedfs
    [[ -x $folder/bin/weed ]] || quietly micromamba create -q -y -p "$folder" -c conda-forge seaweedfs=4.18
}

prepare_folder() {
    mkdir -p "$COSMIC_TEST_DIR"
    # Root runs programs from here, and anyone could have made a folder in /var/tmp first.
    [[ -O $COSMIC_TEST_DIR ]] ||
        die "$COSMIC_TEST_DIR belongs to another user." "Set COSMIC_TEST_DIR to a new folder."
    chmod 755 "$COSMIC_TEST_DIR"
    # The system's Python, since one under a home folder may be closed to the tests' uid.
    [[ -x $VENV/bin/pip ]] || /usr/bin/python3 -m venv --clear "$VENV"
}

pip() { quietly "$VENV/bin/pip" "$@" --quiet --disable-pip-version-check; }

# The tests' engines have no network, so their containers install torch from this folder.
download_wheels() {
    if compgen -G "$WHEELS/${TORCH/==/-}*" >/dev/null; then return; fi
    local download=(download --dest "$WHEELS.new" --python-version 3.11 --only-binary :all:)
    say "Downloading $TORCH (CPU build) and numpy, once."
    rm -rf "$WHEELS" "$WHEELS.new"
    # PyPI's torch is a CUDA build of several GB. A copy that pip's find-links names comes first.
    pip "${download[@]}" --no-deps --no-index "$TORCH" 2>/dev/null ||
        pip "${download[@]}" --no-deps --index-url "$TORCH_CPU_INDEX" "$TORCH"
    pip "${download[@]}" "$WHEELS.new"/torch-*.whl numpy
    mv "$WHEELS.new" "$WHEELS"
}

# The frameworks that `resumable` is tested with. Those wheels that torch has too are left out.
download_trainers() {
    local folder=$COSMIC_TEST_DIR/trainer-wheels wheel
    if cmp -s <(echo "${TRAINERS[*]}") "$folder/asked"; then return; fi
    rm -rf "$folder"
    pip download --dest "$folder" --python-version 3.11 --only-binary :all: "$WHEELS"/*.whl "${TRAINERS[@]}"
    for wheel in "$WHEELS"/*.whl; do rm -f "$folder/${wheel##*/}"; done
    echo "${TRAINERS[*]}" >"$folder/asked"
}

# The dashboard's tests open the real one in a job.
install_jupyter() {
    local folder=$COSMIC_TEST_DIR/jupyter
    if [[ -d $folder ]]; then return; fi
    rm -rf "$folder.new"
    pip install --target "$folder.new" --python-version 3.11 --only-binary :all: 'jupyterlab==4.*'
    mv "$folder.new" "$folder"
}

# A build installs uv with pip. It is the version that the tests make their lock files with.
download_uv() {
    local version folder=$COSMIC_TEST_DIR/uv-wheel
    version=$("$VENV/bin/uv" --version | cut -d ' ' -f 2)
    compgen -G "$folder/uv-$version-*" >/dev/null || pip download --dest "$folder" "uv==$version"
}

# What `login --install` has pip fetch, for machines that have no network.
download_dependencies() {
    local folder=$COSMIC_TEST_DIR/dependency-wheels
    if cmp -s "$ROOT/pyproject.toml" "$folder/asked"; then return; fi
    rm -rf "$folder"
    pip download --dest "$folder" "$ROOT"
    cp "$ROOT/pyproject.toml" "$folder/asked"
}

# Unpacked, not installed: each package would start a server that listens on every address.
unpack_servers() {
    local folder=$COSMIC_TEST_DIR/unpacked
    if [[ -x $folder/usr/sbin/nginx && -f $folder/has-sshd ]]; then return; fi
    mkdir -p "$folder"
    as_root apt-get update -qq >&2 || true
    (
        cd "$folder"
        quietly apt-get download docker-registry nginx openssh-server libwrap0 libnsl2
        for package in ./*.deb; do dpkg-deb -x "$package" .; done
        touch has-sshd
    )
}

install_project() {
    # Tests that are running beside these must not have the package replaced under them.
    local sources stamp=$VENV/installed
    sources=$(cd "$ROOT" && find pyproject.toml cosmic daemon images -type f -not -name '*.pyc' |
        sort | xargs sha256sum)
    if [[ -f $stamp && $(<"$stamp") == "$sources" ]]; then return; fi
    # pip rebuilds and reinstalls a project given as a folder, even at an unchanged version.
    pip install "${ROOT}[dev]"
    echo "$sources" >"$stamp"
    cp "$ROOT/pyproject.toml" "$VENV"
}

# Runs may start side by side, and take turns at installing.
in_turn() {
    mkdir -p "$COSMIC_TEST_DIR"
    (
        flock 7
        "$@"
    ) 7<"$COSMIC_TEST_DIR"
}

prepare_testbed() {
    in_turn prepare_all
    cd "$ROOT"
}

prepare_all() {
    install_packages iptables iproute2 procps mmdebstrap debian-archive-keyring busybox-static gcc \
        libc6-dev ca-certificates python3-venv openssh-client rsync git openssl e2fsprogs
    install_docker
    prepare_folder
    # The first engine would otherwise build these while every test waits. A box has no compiler.
    # shellcheck disable=SC2016
    as_root env CACHE="$COSMIC_TEST_DIR/cache" bash -c 'source "$0"; rootfs gnu && rootfs busybox && build_driver' \
        "$ROOT/tests/rig/images.sh" >/dev/null &
    # Saved at once, since a later <(...) changes $! too.
    local building=$!
    install_project &
    local installing=$!
    download_wheels
    download_trainers
    unpack_servers
    wait "$installing"
    download_uv
    download_dependencies
    wait "$building"
}

# No caches in the checkout: under sudo its owner could not remove them.
in_testbed() {
    as_root env COSMIC_TEST_DIR="$COSMIC_TEST_DIR" PATH="$VENV/bin:$PATH" PYTHONDONTWRITEBYTECODE=1 \
        COSMIC_TEST_PATIENCE_S="${COSMIC_TEST_PATIENCE_S:-300}" "$@"
}

# in_rig NAME COMMAND...: starts tests/rig/NAME.sh, runs the command inside it, and stops it.
in_rig() (
    rig=$ROOT/tests/rig/$1.sh folder=$COSMIC_TEST_DIR/$1
    trap 'in_testbed "$rig" down "$folder"' EXIT
    in_testbed "$rig" up "$folder"
    in_testbed "$rig" run "$folder" "${@:2}"
)

# Runs a command on a throw-away machine that has today's engines.
in_box() {
    local box=$ROOT/tests/rig/box.sh folder=$COSMIC_TEST_DIR/box
    in_testbed flock "$COSMIC_TEST_DIR/cache/box.lock" "$box" build "$folder"
    in_testbed "$box" run "$folder" "$@"
}
