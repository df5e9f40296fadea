# Lets the image's Pythons import from /.cosmic/python, even under `PYTHONPATH=src python3`.
# Every Python, and each venv made from it, has a python3NN.zip on its path that seldom exists. That
# becomes a link to our folder. A user who may not make the link gets a .pth file instead.
add_to_python() {
    [ -e "$1/os.py" ] || return
    zip=${1%/*}/python3${1##*/python3.}.zip site=$HOME/.local/lib/${1##*/}/site-packages
    [ ! -e "$zip" ] && [ ! -e "$site/cosmicac.pth" ] || return
    ln -s /.cosmic/python "$zip" && return
    [ "$HOME" != /workspace ] && mkdir -p "$site" || return
    module=/.cosmic/python/sitecustomize.py
    printf '%s\n' /.cosmic/python >"$site/cosmicac.pth" \
        "import os; os.path.exists('$module') and exec(open('$module').read(), {'__name__': 'pth'})"
}
folders=${image_path-}:/opt/cosmicac/conda/bin:
while [ "$folders" ]; do
    for library in "${folders%%:*}"/../lib*/python3.*; do add_to_python "$library"; done
    folders=${folders#*:}
done
for library in /opt/cosmicac/python/*/lib/python3.*; do add_to_python "$library"; done
