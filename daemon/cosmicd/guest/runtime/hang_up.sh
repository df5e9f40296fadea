# Sends SIGHUP to a command whose client has disconnected.
#
# `hang_up_unless_dismissed PID` waits on its stdin, which the daemon holds open. If a line arrives,
# it does nothing. If stdin closes first, as it also does when the daemon is killed, it sends SIGHUP
# to the command's process group.
hang_up_unless_dismissed() {
    read -r _ || kill -s HUP -- "-$1" || kill -HUP "-$1" "$1"
}
