# What find.sh and install.sh begin with.
PATH=$PATH${COSMIC_SSH_PATH:+:$COSMIC_SSH_PATH}
unset COSMIC_SSH_PATH
# shellcheck disable=SC2034
installs=${XDG_DATA_HOME:-$HOME/.local/share}/cosmicac/installs

say() { printf '\ncosmicac-ssh %s\n' "$1"; }

end_with() {
    say "$1"
    exit 77
}

find_python() {
    for python in python3 python3.14 python3.13 python3.12 python3.11 python3.10 python; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && return
    done
    end_with no-python
}
