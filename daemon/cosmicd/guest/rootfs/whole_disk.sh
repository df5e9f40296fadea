# A builder's root disk and pip's own folder, as a tar. What the cluster has put there is left out.
export LC_ALL=C PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH
cd / || exit
set -- ./.singularity.d ./singularity ./environment ./.run ./.exec ./.shell ./.test ./.cosmic ./cosmic
while read -r _ _ _ _ target _; do
    # An image needs these to be there, and every engine mounts the rest.
    case $target in / | /tmp | /var/tmp) ;; *) set -- "$@" ".$target" ;; esac
done </proc/self/mountinfo
for path; do
    set -- "$@" -path "$path" -o
    shift
done
{
    find . -xdev -mindepth 1 \( "$@" -path ./tmp/template \) -prune -o -print0
    [ ! -d cosmic/pip/lib ] || find ./cosmic/pip -mindepth 1 -print0
} 2>/dev/null | case $(tar --version 2>/dev/null) in
*'GNU tar'*)
    # pack_layer.sh says why Apptainer's hard links are not believed.
    tar --create --format=posix --numeric-owner --xattrs --xattrs-include='*' \
        ${APPTAINER_CONTAINER:+--hard-dereference} \
        --xattrs-exclude=security.selinux --ignore-failed-read --warning=none --no-recursion \
        --null --files-from=-
    ;;
*)
    # Busybox's may take no list, so each batch is an archive, less the two blocks that end one.
    xargs -0 sh -c 'tar -cf - --no-recursion "$@" | head -c -1024' - && head -c 1024 /dev/zero
    ;;
esac
