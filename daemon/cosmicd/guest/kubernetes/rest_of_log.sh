# Prints a log from a job's volume: `NAME OFFSET`. It exits 45 if there is a checkpoint.
tail -c "+$(($2 + 1))" "/cosmic/logs/$1" 2>/dev/null
for file in /cosmic/checkpoints/*; do [ ! -e "$file" ] || exit 45; done
