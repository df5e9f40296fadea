# The one way in which a command is hung up on, as when its client has gone.
#
# `hang_up_unless_dismissed PID` waits on its stdin, which is a lifeline from the daemon. A line
# dismisses it. If stdin ends instead, so also if the daemon is killed, the command's process group
# gets SIGHUP.
hang_up_unless_dismissed() {
    read -r _ || kill -s HUP -- "-$1" || kill -HUP "-$1" "$1"
}
