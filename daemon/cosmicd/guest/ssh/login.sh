# Starts an ssh session as sshd would: `MODES [NAME=VALUE...] -c COMMAND`, or `-l PROFILE` last.
# MODES are arguments for stty, and PROFILE is the text of profile.sh. shell_setup.sh is prepended
# to this script.
[ ! "$1" ] || (set -f; command -p stty $1) 2>/dev/null
shift

# Fails for a locale that the image lacks, which would make every shell warn and fall back to ASCII.
is_usable() {
    case ${1%%=*} in
    LANG | LC_ALL | LC_ADDRESS | LC_COLLATE | LC_CTYPE | LC_IDENTIFICATION | LC_MEASUREMENT | \
        LC_MESSAGES | LC_MONETARY | LC_NAME | LC_NUMERIC | LC_PAPER | LC_TELEPHONE | LC_TIME)
        ! command -v locale >/dev/null || [ -z "$(LC_ALL=${1#*=} locale 2>&1 >/dev/null)" ]
        ;;
    esac
}
while [ $# -gt 2 ]; do
    ! is_usable "$1" 2>/dev/null || export "${1?}"
    shift
done
[ ! -t 0 ] || { SSH_TTY=$(command -p tty) && export SSH_TTY; } 2>/dev/null

# Prints the user's NAME:SHELL. It runs in a subshell, so that its variables cannot overwrite the
# job's.
account() (
    own=$(command -p id -u)
    while IFS=: read -r name _ uid _ comment _ shell || [ "$name" ]; do
        # Podman generates this entry for a uid that has none, so its shell is not the user's
        # choice.
        [ "$comment" != "container user" ] || shell=
        [ "$uid" != "$own" ] || { echo "$name:$shell"; exit; }
    done </etc/passwd
    echo "$own:"
)
set -- "$@" "$(account 2>/dev/null || command -p id -u)"
export USER="${USER:-${3%%:*}}" LOGNAME="${LOGNAME:-${3%%:*}}" SHELL="${3#*:}"
# sshd would refuse an account with no shell, but the job's owner can run anything as it anyway.
case $SHELL in
*/nologin | */false) default_shell ;;
*) [ -f "$SHELL" ] && [ -x "$SHELL" ] || default_shell ;;
esac
name_job_in_prompt
[ "$1" = -l ] || exec "$SHELL" -c "$2"

greet
case ${SHELL##*/} in bash | sh | ash | dash) ;; *) exec "$SHELL" -l ;; esac

# As login shells, these would read /etc/profile and ~/.profile with no chance to restore PATH in
# between. So they read profile.sh instead, through ENV or BASH_ENV.
export cosmic_env="${ENV-}" cosmic_bash_env="${BASH_ENV-}"
exec 9<<PROFILE
$2
PROFILE
export ENV=/proc/self/fd/9 BASH_ENV=/proc/self/fd/9
if [ "${SHELL##*/}" = bash ]; then
    # An interactive bash reads ENV only in POSIX mode. The outer bash is there only for `exec -a`,
    # which sh lacks: a login shell's name must start with a dash.
    [ -t 0 ] && set -- --posix || set -- --noprofile
    exec "$SHELL" --norc --posix -c 'exec -a -bash "$SHELL" "$1"' bash "$1"
fi
[ -t 0 ] || exec "$SHELL" -c '. "$ENV"; exec "$SHELL"'
exec "$SHELL"
