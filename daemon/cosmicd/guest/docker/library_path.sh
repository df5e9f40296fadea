# Sets the library path that gpu.sh saved. This is appended to /.cosmic/env in a job with GPUs.
[ ! -s /dev/shm/.cosmic-library-path ] ||
    { IFS= read -r LD_LIBRARY_PATH </dev/shm/.cosmic-library-path; export LD_LIBRARY_PATH; }
