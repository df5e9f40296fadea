# Prints "SIZE MTIME BIRTH NAME//" for each file named on stdin: `PATH`. The names
# start from the folder that has PATH, and end in NUL.
# It exits 44 if the image lacks a tool that this script or hash_files.sh needs.
for tool in xargs stat find head sha256sum; do command -v $tool >/dev/null || exit 44; done
cd "${1%/*}/" 2>/dev/null && xargs -0 -r stat -L -c "%s %Y ${birth:?} %n//" 2>/dev/null
exit 0
