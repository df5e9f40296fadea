# Prints the mode, size, time and name of each thing in a folder: `PATH`. It exits 44 if there is
# none. A name may hold any character but /, so that ends it.
PATH=/usr/bin:/bin:$PATH
cd "$1" 2>/dev/null || exit 44
find . -mindepth 1 -maxdepth 1 -exec stat -c '%f %s %Y %n/' {} + 2>/dev/null
exit 0
