# Prints the size and the path of each file whose name matches: `PATTERN FOLDER...`.
PATH=/usr/bin:/bin:$PATH
pattern=$1
shift
find "$@" -xdev \( -name .git -o -name node_modules -o -name site-packages \) \
    -prune -o -type f -name "$pattern" -exec stat -c '%s %n' {} + 2>/dev/null
