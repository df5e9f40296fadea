# From the repository's root: docker build -f daemon/deploy/kubernetes/Dockerfile -t IMAGE .
ARG BASE=python:3.12-slim
FROM $BASE
COPY . /source
RUN PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir "/source[kubernetes]"
ENV COSMIC_HOME=/var/lib/cosmicac
USER 10001
CMD ["cosmicac", "daemon", "serve", "--listen", "0.0.0.0:7443"]
