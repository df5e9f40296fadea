# Reads a login shell's startup files, in bash or sh, and keeps the job's PATH. login.sh starts it.
# shellcheck disable=SC1090,SC2154,SC3028,SC3040,SC3044 # It checks for bash before it uses bash.
exec 9<&-
ENV=$cosmic_env BASH_ENV=$cosmic_bash_env
[ "$ENV" ] || unset ENV
[ "$BASH_ENV" ] || unset BASH_ENV
if [ "$0" = -bash ]; then
    # Leaving POSIX mode does not reset inherit_errexit or HISTFILE.
    set +o posix
    shopt -u inherit_errexit 2>/dev/null
    [ "${HISTFILE-}" != "$HOME/.sh_history" ] || HISTFILE=$HOME/.bash_history
fi

cosmic_path=$PATH cosmic_prompt=${PS1-}
[ ! -r /etc/profile ] || . /etc/profile
[ "$0" = -bash ] || PS1=$cosmic_prompt

# Debian's and Alpine's /etc/profile replace PATH, which would hide an image's conda or venv.
# If that has happened, put the job's folders back in front.
case :$PATH: in
*:"$cosmic_path":*) ;;
*)
    cosmic_rest=$PATH: PATH=$cosmic_path
    while [ "$cosmic_rest" ]; do
        case :$PATH: in *:"${cosmic_rest%%:*}":*) ;; *) PATH=$PATH:${cosmic_rest%%:*} ;; esac
        cosmic_rest=${cosmic_rest#*:}
    done
    ;;
esac
unset cosmic_env cosmic_bash_env cosmic_path cosmic_prompt cosmic_rest

if [ "$0" != -bash ]; then
    [ ! -r "$HOME/.profile" ] || . "$HOME/.profile"
    [ ! -t 0 ] || [ ! -r "${ENV-}" ] || . "$ENV"
else
    if [ -r "$HOME/.bash_profile" ]; then
        . "$HOME/.bash_profile"
    elif [ -r "$HOME/.bash_login" ]; then
        . "$HOME/.bash_login"
    elif [ -r "$HOME/.profile" ]; then
        . "$HOME/.profile"
    elif [ -r "$HOME/.bashrc" ]; then
        # Many images have only .bashrc, and no profile that would read it.
        . "$HOME/.bashrc"
    fi
    [ -t 0 ] || [ ! -r "${BASH_ENV-}" ] || . "$BASH_ENV"
fi
