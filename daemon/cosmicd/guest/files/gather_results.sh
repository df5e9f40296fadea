# Makes a job's results one folder, for the jobs that take it as an input: `FOLDER`. That has
# output/, and in results.new/changes what the job made in its workspace. The output's files are
# hard links, which is safe since a job that has succeeded never runs again.
PATH=/usr/bin:/bin:$PATH
set -e
cd "$1"
is_there() { [ -e "$1" ] || [ -L "$1" ]; }
is_folder() { [ -d "$1" ] && [ ! -L "$1" ]; }

# merge FROM TO ASIDE: moves FROM's contents into TO, and those whose names are taken into ASIDE.
merge() {
    for path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        name=${path##*/}
        if ! is_there "$path"; then
            continue
        elif ! is_there "$2/$name"; then
            mv "$path" "$2/$name"
        elif is_folder "$path" && is_folder "$2/$name"; then
            merge "$path" "$2/$name" "$3/$name"
        else
            mkdir -p "$3"
            mv "$path" "$3/$name"
        fi
    done
}

# Points the links under the current folder at the results that they led to in the job. Otherwise
# they would lead into the folders of the job that reads them.
make_links_relative() {
    # shellcheck disable=SC2016
    find . -type l -exec sh -c 'for link; do
        target=$(readlink "$link")
        case $target in ../*) [ -e "$link" ] || target=/${target##*../} ;; esac
        case $target in
        /cosmic/output/*) target=${target#/cosmic/output/} ;;
        /workspace/*) [ -e ".$target" ] && target=${target#/} || target=${target#/workspace/} ;;
        *) continue ;;
        esac
        [ -e "$target" ] || [ -L "$target" ] || continue
        folder=${link%/*}
        while [ "$folder" != . ]; do target=../$target folder=${folder%/*}; done
        rm "$link" && ln -s -- "$target" "$link" || exit
    done' cosmicac {} +
}

if [ -z "$(ls -A results.new/changes)" ] && [ -z "$(find output -type l | head -n 1)" ]; then
    is_there results || ln -s output results
else
    rm -rf results.new/all results.new/aside
    cp -al output results.new/all
    merge results.new/changes results.new/all results.new/aside/workspace
    merge results.new/aside results.new/all results.new/left
    (cd results.new/all && make_links_relative)
    is_there results || mv results.new/all results
fi
rm -rf results.new
echo gathered
