# shellcheck shell=bash
# The part of an sbatch script that comes before the set-up lines.
# If the attempt was submitted twice, mkdir fails in the second job, which then does nothing.
mkdir "$COSMIC_ATTEMPT_DIR.0/claimed" || exit
exec >>"$COSMIC_ATTEMPT_DIR.0/setup.log" 2>&1
stop=$COSMIC_ATTEMPT_DIR.0/stop
request_stop() { [[ -s $stop ]] || echo $COSMIC_GRACE >"$stop"; }
trap request_stop TERM
trap 'echo why time_limit >>"$COSMIC_ATTEMPT_DIR.0/events"; request_stop' USR1
