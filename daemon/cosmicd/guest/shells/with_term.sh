# Runs a command with TERM set: `TERM COMMAND...`.
# Editors refuse to start under a terminal type that the image does not know, such as xterm-kitty.
export TERM=xterm-256color
for entry in /etc/terminfo/*/"$1" /lib/terminfo/*/"$1" /usr/share/terminfo/*/"$1"; do
    [ ! -e "$entry" ] || TERM=$1
done
shift
exec "$@"
