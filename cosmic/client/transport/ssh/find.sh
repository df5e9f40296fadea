# Runs the bridge of this user's cosmicac.
run_bridge_of() {
    [ -x "$1" ] || return
    say found
    "$1" ssh-bridge <&3 3<&-
    exit 77
}

# Prints the PATH that the user has at a prompt. The question goes in on stdin, so that it also
# reaches a shell that a profile starts with `exec`.
path_at_a_prompt() {
    limit=
    ! command -v timeout >/dev/null || limit='timeout -s KILL 10'
    # shellcheck disable=SC2016 # The inner sh expands it.
    echo ' /bin/sh -c '\''echo; echo "cosmicac-path $PATH"'\' |
        $limit "${SHELL:-sh}" -l -i 2>/dev/null 3<&- | sed -n 's/^cosmicac-path //p'
}

for program in "${installs:?}/current/bin/cosmicac" "$(command -v cosmicac)" "$HOME/.local/bin/cosmicac"; do
    run_bridge_of "$program"
done
PATH=$(path_at_a_prompt):$PATH
PATH=${PATH#:}
run_bridge_of "$(command -v cosmicac)"
find_python
end_with no-cosmicac
