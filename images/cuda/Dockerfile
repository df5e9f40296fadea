# CUDA 12.8 toolkit with nvcc, Python, git and nano
ARG BASE=nvidia/cuda:12.8.1-devel-ubuntu24.04
FROM $BASE
COPY . /tmp/template
RUN sh /tmp/template/setup.sh && rm -r /tmp/template
