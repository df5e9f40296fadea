# Prints its pid, then runs a command on a cluster job's terminal: `ROWS COLUMNS COMMAND...`.
stty rows "$1" cols "$2" 2>/dev/null; shift 2
echo "cosmicac:$$"; . /.cosmic/env; exec "$@"
