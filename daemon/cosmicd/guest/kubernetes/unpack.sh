# Applies layers to a pod's root disk: `FOLDER...`. disks.py defines `apply_layers` before this.
export LC_ALL=C PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH
own=/.cosmic/unpacking
for layer; do
    rm -rf $own && mkdir $own && ln -s "$layer/files.tar" "$layer/relink" $own || exit
    # Remove nothing under a mount, which may not have been there when the layer was made.
    while read -r _ _ _ _ target _; do printf '.%s\n' "$target"; done </proc/self/mountinfo |
        sed '\#^\./$#d; s/[][\\.*^$+?(){}|]/\\&/g; s#.*#^&(/|$)#' >$own/mounts
    for list in removed retyped; do grep -zvEf $own/mounts "$layer/$list" >$own/$list; done
    # The exit code is checked afterwards, because `set -e` is ignored on the left of `||`.
    apply_layers $own
    failed=$?
    [ $failed = 0 ] || exit $failed
done
