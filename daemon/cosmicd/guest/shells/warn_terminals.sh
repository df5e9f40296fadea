# Writes a line on the terminal of each of the job's shells: `TEXT`.
# Under Apptainer, /dev/pts has the whole node's terminals, so only the job's processes can tell.
text=$1 warned=' '
for stat in /proc/[0-9]*/stat; do
    read -r line 2>/dev/null <"$stat" || continue
    set -- ${line##*) }
    # The fifth field is the device number of the process's terminal. A PTY's major number is 136.
    [ $(($5 >> 8 & 4095)) = 136 ] || continue
    number=$(($5 & 255 | $5 >> 20 << 8))
    case $warned in *" $number "*) continue ;; esac
    warned="$warned$number "
    printf '\r\n[cosmicac: %s]\r\n' "$text" >"/dev/pts/$number" &
done
sleep 0.1
