# Starts a command on a cluster's terminal: `ROWS COLUMNS COMMAND...`. It first prints its id.
stty rows "$1" cols "$2" 2>/dev/null; shift 2
echo "cosmicac:$$"; . /.cosmic/env; exec "$@"
