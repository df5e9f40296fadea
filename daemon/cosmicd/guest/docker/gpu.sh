# The launcher sources this in a job with GPUs, before anything of the user's runs.
# shellcheck disable=SC2154 # The launcher sets job_path.

# Some engines silently ignore a kind of GPU request that they do not know. A request that worked
# always mounts the driver's libraries.
has_driver() {
    while read -r _ _ _ _ target _; do
        case $target in */libcuda.so* | */libnvidia-* | /usr/lib/wsl/*) return 0 ;; esac
    done </proc/self/mountinfo
    return 1
}

# An outdated CDI spec can give the job the wrong cards, so their UUIDs are checked. An image that
# cannot run nvidia-smi passes, unless the cards were requested by index.
has_own_cards() {
    listed=$(/usr/bin/nvidia-smi -L 2>/dev/null) || { [ ! -e /.cosmic/by-index ]; return; }
    while read -r uuid; do
        case $listed in *"$uuid"*) ;; *) return 1 ;; esac
    done </.cosmic/cards
}

if ! has_driver || ! has_own_cards; then
    echo gpuless >>/.cosmic/record
    exit 125
fi

# If the driver is too old for an NGC image, the image's ENTRYPOINT puts a newer libcuda on the
# library path. That path is saved in a file, which library_path.sh reads for every later command.
if [ -d /usr/local/cuda/compat/lib.real ] && [ -x /opt/nvidia/nvidia_entrypoint.sh ]; then
    PATH=$PATH:$job_path /opt/nvidia/nvidia_entrypoint.sh /bin/sh -c \
        'printf "%s\n" "$LD_LIBRARY_PATH" >/dev/shm/.cosmic-library-path' >/dev/null 2>&1
    IFS= read -r LD_LIBRARY_PATH </dev/shm/.cosmic-library-path && export LD_LIBRARY_PATH
fi
