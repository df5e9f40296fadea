# Writes a line on every terminal: `TEXT`.
for tty in /dev/pts/[0-9]*; do printf "\r\n[cosmicac: %s]\r\n" "$1" >"$tty" & done; sleep 0.1
