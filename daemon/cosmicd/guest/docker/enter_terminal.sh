# Starts a command on a terminal: `COMMAND...`. The first line of output has its process id.
# The script first waits for a line from the daemon. By then the PTY has its size, and the daemon
# has taken the socket from the HTTP reply, whose buffer would have swallowed earlier output.
read -r _; echo "cosmicac:$$"; . /.cosmic/env; exec "$@"
