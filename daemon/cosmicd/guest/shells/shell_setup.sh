# Functions that `jobs shell` and ssh share. This file is prepended to shell.sh and ssh/login.sh.
default_shell() {
    SHELL=$(PATH=$PATH:/usr/bin:/bin; command -v bash) || SHELL=/bin/sh
}

greet() {
    [ ! -t 1 ] || [ ! -e /.cosmic/motd ] || command -p cat /.cosmic/motd
}

# Most images' prompts show the host name, which is the job's name. PROMPT_COMMAND adds it to the
# others.
name_job_in_prompt() {
    case ${SHELL##*/} in
    bash)
        export PROMPT_COMMAND='case $PS1 in *\\H* | *"$COSMIC_JOB_NAME"*) ;;
        *\\h*) PS1=${PS1//\\h/\\H} ;; *) PS1="($COSMIC_JOB_NAME) $PS1" ;; esac'
        ;;
    sh | ash | dash) export PS1="$COSMIC_JOB_NAME"':$PWD\$ ' ;;
    esac
}
