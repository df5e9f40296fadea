# shellcheck shell=bash
# What the project's scripts share to prepare a Debian or Ubuntu machine.

# shellcheck disable=SC2034
TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu

say() { printf '%s\n' "$@" >&2; }

# die CAUSE [FIX...]
die() {
    printf 'error: %s\n' "$1" >&2
    if (($# > 1)); then printf '       %s\n' "${@:2}" >&2; fi
    exit 1
}

# Shows a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || { say "$output"; return 1; }
}

has_command() { command -v "$1" >/dev/null; }
has_package() { [[ $(dpkg-query -Wf '${db:Status-Status}' "$1" 2>&1) == installed ]]; }

# A derivative, such as Mint, answers with the release that it is built on.
distribution_codename() (
    # shellcheck disable=SC1091
    source /etc/os-release
    [[ "${ID-} ${ID_LIKE-}" =~ debian|ubuntu ]] ||
        die "a base image can be built only on Debian or Ubuntu." \
            "Bring ubuntu:24.04 from another machine with \`docker save\` and \`docker load\`."
    echo "${UBUNTU_CODENAME:-${DEBIAN_CODENAME:-$VERSION_CODENAME}}"
)

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif has_command sudo; then
        # Without its proxy settings, root could download nothing.
        sudo --preserve-env=http_proxy,https_proxy,no_proxy,HTTP_PROXY,HTTPS_PROXY,NO_PROXY "$@"
    else
        die "this step needs root, and there is no sudo: $*" "Run the script as root."
    fi
}

apt_install() {
    has_command apt-get ||
        die "this script installs packages only on Debian and Ubuntu." "Install these first: $*"
    say "Installing $*"
    # One dead third-party source fails the update, though the packages we want may be listed.
    as_root apt-get update -qq >&2 || true
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --yes --no-install-recommends --no-remove "$@" >/dev/null
}

# Looks for programs, not packages: docker.io conflicts with an engine from Docker's own repository.
install_docker() {
    local packages=(docker.io iptables)
    # Where the kernel has AppArmor on, containers do not start without its tools.
    if grep -qsx Y /sys/module/apparmor/parameters/enabled; then packages+=(apparmor); fi
    has_command dockerd || apt_install "${packages[@]}"
    # Since Debian 13 the client is a package of its own.
    has_command docker || apt_install docker-cli
}
