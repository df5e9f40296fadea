# Runs $script with what a login sets up, such as modules and DOCKER_HOST, and with the client on
# descriptor 3. A script ends with 77. Any other status means that there is no bash, or that a
# profile has replaced it with another shell.
exec 3<&0 </dev/null
COSMIC_SSH_PATH=$PATH bash -lc "${script:?}"
[ $? = 77 ] || sh -c "$script"
exit
