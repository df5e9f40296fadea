# Prints the KiB in each of the daemon's folders, as du does: `ROOT`. It follows no link, and
# counts a file that several frozen trees have for the oldest of them.
cd "$1" || exit
for kind in jobs workspaces views; do du -k -d 1 $kind 2>/dev/null; done
du -k -d 3 caches 2>/dev/null
# shellcheck disable=SC2011  # The daemon names these folders, with no spaces.
ls -dtr frozen/*/* 2>/dev/null | xargs -r du -k -s 2>/dev/null
