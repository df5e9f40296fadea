# Installs the wheel that the client sends into a new virtual environment, and only then uses it.
find_python
say send
mkdir -p "${installs:?}" && new=$(mktemp -d "$installs/XXXXXXXX") || end_with failed
set -- "$new/sent"

install() {
    cat <&3 >"$1.zip" && "${python:?}" -m zipfile -e "$1.zip" "$1" || return
    # Debian's venv has no pip of its own until an admin installs python3-venv.
    "$python" -m venv "$new" >/dev/null 2>&1 || "$python" -m venv --without-pip "$new" || return
    pip=$1/pip.zip
    [ ! -x "$new/bin/pip" ] || pip=
    PYTHONPATH=$pip "$new/bin/python" -m pip install -q --disable-pip-version-check "$1"/*.whl || return
    "$new/bin/cosmicac" --version
}

if ! install "$1" >&2; then
    rm -rf "$new"
    end_with failed
fi
rm -rf "$1" "$1.zip"
before=$(readlink "$installs/current")
ln -sfn "$new" "$installs/current"
# The holder of shells may still run from the one before.
for old in "$installs"/????????; do
    [ "$old" = "$new" ] || [ "$old" = "$before" ] || rm -rf "$old"
done
mkdir -p "$HOME/.local/bin"
[ -e "$HOME/.local/bin/cosmicac" ] || ln -sf "$installs/current/bin/cosmicac" "$HOME/.local/bin/cosmicac"
"$new/bin/cosmicac" daemon stop >/dev/null 2>&1
end_with installed
