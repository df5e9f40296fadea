# Runs the bridge of this user's cosmicac.
for program in "${installs:?}/current/bin/cosmicac" "$(command -v cosmicac)" "$HOME/.local/bin/cosmicac"; do
    if [ -x "$program" ]; then
        say found
        "$program" ssh-bridge <&3 3<&-
        exit 77
    fi
done
find_python
end_with no-cosmicac
