# Runs a command through the image's ENTRYPOINT, if it has one: `COMMAND...`.
eval "exec ${COSMIC_IMAGE_ENTRYPOINT-} \"\$@\""
