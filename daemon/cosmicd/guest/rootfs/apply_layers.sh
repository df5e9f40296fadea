# Applies layers to the root disk, in order: `FOLDER...`. It needs root and GNU tar.
set -e
export LC_ALL=C PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH

remove() { [ ! -s "$1" ] || xargs -0 rm -rf --one-file-system -- <"$1"; }

mount_points() {
    while read -r _ _ _ _ target _; do
        [ "$target" = / ] || printf '.%s\n' "$target"
    done </proc/self/mountinfo
}

case $(tar --version 2>/dev/null) in
*'GNU tar'*) ;;
*) echo 'The image has no GNU tar.' >&2 && exit 1 ;;
esac
cd /
for layer; do
    remove "$layer/retyped"
    mount_points | tar --extract --file="$layer/files.tar" --preserve-permissions --numeric-owner \
        --xattrs --xattrs-include='*' --warning=none --anchored --no-wildcards --exclude-from=-
    # Removals come last, since these tools may need an old library until the new one is there.
    remove "$layer/removed"
    [ ! -e "$layer/relink" ] || ldconfig 2>/dev/null || true
done
