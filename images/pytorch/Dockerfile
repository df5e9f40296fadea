# PyTorch, JupyterLab, git, nano and a runnable example
ARG BASE=ubuntu:24.04
FROM $BASE
COPY . /tmp/template
RUN sh /tmp/template/setup.sh && rm -r /tmp/template
