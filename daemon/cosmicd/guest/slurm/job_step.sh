# shellcheck shell=bash disable=SC2154 # script.py sets stop and arguments.
# The end of an sbatch script, which runs shard.sh on each node.
# shard.sh runs as a job step, so that it gets the SIGTERM that begins a partition's GraceTime.
until [[ -s $COSMIC_ATTEMPT_DIR.0/events || -s $stop ]] || ((++tries > 20)); do
    ((tries == 1)) || sleep 15
    srun --overlap --export=ALL --cpu-bind=none --kill-on-bad-exit=0 --wait=0 --ntasks-per-node=1 \
        bash "$COSMIC_ATTEMPT_DIR.0/shard.sh" "${arguments[@]}" &
    while wait $!; status=$?; kill -0 $! 2>/dev/null; do :; done
done

# sacct and `--dependency=afterok` use this script's exit code.
events=("$COSMIC_ATTEMPT_DIR".*/events)
((status)) || [[ $(grep -Lx succeeded "${events[@]}") ]] || exit 0
! grep -qx 'why time_limit' "${events[@]}" || exit 124
((!status)) || exit $status
if [[ -e $COSMIC_ATTEMPT_DIR.0/stopped ]] && ! grep -q '^why' "${events[@]}"; then
    timeout 20 scancel --quiet "$SLURM_JOB_ID"
fi
exit 143
