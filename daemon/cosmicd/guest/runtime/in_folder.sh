# Runs a command in a folder: `FOLDER COMMAND...`.
cd -- "$1" 2>/dev/null || { echo "cosmicac: there is no folder $1" >&2; exit 126; }
shift; exec "$@"
