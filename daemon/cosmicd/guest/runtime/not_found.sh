# Read after a command has exited with 127. An image may set its PATH only in its ENTRYPOINT.
if [ "${COSMIC_IMAGE_ENTRYPOINT-}" ] && [ -z "${COSMIC_USES_ENTRYPOINT-}" ]; then
    printf "cosmicac: the image's ENTRYPOINT was not run: %s\n" "$COSMIC_IMAGE_ENTRYPOINT" >&2
    echo "cosmicac: if that sets up the command's environment, add --entrypoint." >&2
fi
