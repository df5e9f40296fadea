# Installs a job's environment with pip, uv or micromamba, in the container that becomes its image.
# Any change to this script, other than to comments, rebuilds every such image.
recipe=/tmp/template own=/opt/cosmicac
tool=$(cat $recipe/tool)
[ "$tool" = list ] || file=./$(cat $recipe/file)
fail() { echo "$1" >&2; exit 1; }
pip() {
    python3 -m pip --version >/dev/null 2>&1 ||
        fail 'This image has no python3 with pip. Use one that has, or name none.'
    python3 -m pip "$@" || exit
}
# Appends to activate.sh, which every job reads first: a line that adds the folder $1 to PATH unless
# it is there, and then stdin.
activate() {
    printf 'case ":$PATH:" in *:%s:*) ;; *) export PATH="%s:$PATH" ;; esac\n' "$1" "$1"
    cat
} >>$own/activate.sh
# The job may run as any user, and must be able to install more packages.
open_to_all() { chmod -R a+rwX "$1"; }

mkdir -p $own/bin /cosmic/cache/0 || exit
cd /workspace || exit
# Downloads go to the owner's cache, and not into the image.
export XDG_CACHE_HOME=/cosmic/cache/0 PIP_PROGRESS_BAR=off PIP_SRC="${PIP_SRC-$own/src}"
export PIP_DISABLE_PIP_VERSION_CHECK=1
[ "$tool" = list ] || find . | sort >/tmp/cosmicac-before

case $tool in
list) pip install -r $recipe/requirements.txt ;;
pip) pip install -r "$file" ;;
project) pip install -e "${file%/*}" ;;
uv)
    if ! command -v uv >/dev/null; then
        pip install --target $own/uv uv
        PATH=$own/uv/bin:$PATH
        activate $own/uv/bin </dev/null
    fi
    export UV_PROJECT_ENVIRONMENT=$own/venv UV_PYTHON_INSTALL_DIR=$own/python UV_LINK_MODE=copy
    case $file in *.lock) set -- --locked ;; *) set -- ;; esac
    uv sync "$@" --no-progress --project "${file%/*}" || exit
    # uv's venv has no pip, and the image's would install into a Python that the job does not use.
    if [ ! -e $own/venv/bin/pip ] && pip=$(command -v pip3); then
        printf '#!/bin/sh\nexec %s --python %s "$@"\n' "$pip" $own/venv/bin/python >$own/venv/bin/pip
        chmod 755 $own/venv/bin/pip
        ln -sf pip $own/venv/bin/pip3
    fi
    open_to_all $own/venv
    activate $own/venv/bin <<END
export VIRTUAL_ENV="\${VIRTUAL_ENV-$own/venv}"
export UV_PROJECT_ENVIRONMENT=$own/venv UV_PYTHON_INSTALL_DIR=$own/python UV_LINK_MODE=copy
END
    ;;
conda)
    if ! command -v micromamba >/dev/null; then
        command -v python3 >/dev/null || fail 'This image has neither micromamba nor python3.'
        platform=linux-$(uname -m | sed s/x86_64/64/)
        python3 - "${CONDA_CHANNEL_ALIAS-https://conda.anaconda.org}/conda-forge/$platform" <<END ||
import io, sys, tarfile, urllib.request
url = sys.argv[1] + "/micromamba-2.9.0-0.tar.bz2"
package = tarfile.open(fileobj=io.BytesIO(urllib.request.urlopen(url, timeout=120).read()))
open("$own/bin/micromamba", "wb").write(package.extractfile("bin/micromamba").read())
END
            fail 'micromamba could not be fetched. Set CONDA_CHANNEL_ALIAS to a mirror.'
        chmod 755 $own/bin/micromamba
        PATH=$own/bin:$PATH
        activate $own/bin </dev/null
    fi
    (
        export MAMBA_ROOT_PREFIX=$XDG_CACHE_HOME/mamba
        # --prefix overrides the file's `name` and `prefix`, which describe its author's machine.
        micromamba create --yes --always-copy --prefix $own/conda --file "$file" \
            ${CONDA_CHANNEL_ALIAS:+--channel-alias "$CONDA_CHANNEL_ALIAS"} || exit
        # Record the variables that activation sets, including those from packages' own scripts.
        sh -c 'export -p' >/tmp/cosmicac-variables
        micromamba run --prefix $own/conda sh -c 'export -p' | grep -vxFf /tmp/cosmicac-variables |
            grep -vE '^export (PATH|_|SHLVL|PWD|OLDPWD|PS1|MAMBA_ROOT_PREFIX)=' | activate $own/conda/bin
    ) || exit
    rm /tmp/cosmicac-variables
    open_to_all $own/conda
    ;;
esac

# git records the URL that it cloned, so remove any password from it.
find $own/src -type f \( -path '*/.git/config' -o -path '*/.git/*HEAD' -o -path '*/.git/logs/*' \) \
    -exec sed -i 's#://[^/@ ]*@#://#' {} + 2>/dev/null
[ "$tool" != list ] || exit 0
# Save the files that an editable package compiled among its sources. The launcher copies them back
# into /workspace.
made=/__pycache__/\\\|/build/\\\|/target/
[ -n "$(find / -xdev -maxdepth 7 -name '*.egg-link' 2>/dev/null)" ] || made=$made\\\|.egg-info/
find . -xdev -type f | sort | comm -13 /tmp/cosmicac-before - | grep -v "$made" | while read -r name; do
    mkdir -p "$own/workspace/${name%/*}" && cp "$name" "$own/workspace/$name"
done
rm /tmp/cosmicac-before
