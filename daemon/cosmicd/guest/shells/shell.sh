# Starts the job's shell: `[ARGUMENTS...]`. shell_setup.sh is prepended to this script.
[ $# -gt 0 ] || greet
default_shell
name_job_in_prompt
export SHELL
exec "$SHELL" "$@"
