# Lists the layers of a job's disk, from the last `whole` one on: NUMBER BYTES TIME relink|-.
# In the job's own pod it saves the disk first, and exits 3 if that fails. If the image lacks the
# tools to save it, each file that has changed since the start gets a line: unsaved PATH.
export LC_ALL=C PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH
if [ -e /.cosmic/keep_disk.sh ]; then
    sh /.cosmic/keep_disk.sh save >/dev/null 2>&1
    case $(cat /.cosmic/disk/state) in
    failed) exit 3 ;;
    unable)
        command -v find >/dev/null || echo 'unsaved /'
        find / -xdev ! -type d -newer /.cosmic/disk/state -exec printf 'unsaved %s\n' {} + 2>/dev/null
        ;;
    esac
fi
cd /cosmic/disk/0 2>/dev/null || exit 0
for layer in [0-9]*; do
    [ ! -e "$layer/whole" ] || set --
    [ ! -d "$layer" ] || set -- "$@" "$layer"
done
for layer; do
    if [ -e "$layer/relink" ]; then relink=relink; else relink=-; fi
    facts=$(stat -c '%s %Y' "$layer/files.tar") || exit
    echo "$layer $facts $relink"
done
