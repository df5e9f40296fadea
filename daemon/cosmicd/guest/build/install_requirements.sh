# shellcheck disable=SC2154 # is_shared, layer and digest are set above this.
# Fills /cosmic/pip on a cluster: unpacks a layer, then installs any requirements that were not
# built in advance.
once() {
    marker=/cosmic/pip/.$1
    shift
    # Where the shards share the folder, only the first fills it.
    [ -z "$is_shared" ] || [ "$COSMIC_SHARD_ID" = 0 ] || until [ -e "$marker" ]; do sleep 1; done
    [ -e "$marker" ] || "$@" || exit
    : >>"$marker"
}
[ -z "$layer" ] || once unpacked tar -xof "$layer/files.tar" -C /cosmic/pip
[ -z "$digest" ] ||
    once "installed-$digest" python3 -m pip install --progress-bar off -r /.cosmic/requirements.txt
