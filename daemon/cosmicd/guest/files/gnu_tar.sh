# Sets $gnu_tar to the options that keep holes and `user.*` attributes, if the tar here is GNU's.
# Other scripts begin with this one.
gnu_tar=
if tar --xattrs --version 2>/dev/null | grep -q GNU; then
    gnu_tar='-b 256 --no-unquote --anchored --sparse --xattrs --xattrs-include=user.*'
    gnu_tar="$gnu_tar --pax-option=delete=atime,delete=ctime,delete=mtime"
fi
