#!/bin/sh
# Fetches this suite's servers and checkers into the current directory, which is empty.
set -eu
micromamba create --quiet --yes --always-copy --prefix "$PWD/conda" --channel conda-forge \
    actionlint etcd kubernetes-client kubernetes-helm kubernetes-server > /dev/null
chmod -R a+rX .
