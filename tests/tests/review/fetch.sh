#!/bin/sh
# Fetches this suite's server and its browser's driver into the current directory, which is empty.
set -eu
micromamba create --quiet --yes --always-copy --prefix "$PWD/conda" --channel conda-forge ntfy > /dev/null
npm install --silent --no-audit --no-fund --prefix node --ignore-scripts playwright-core@1.52.0
cp "$(readlink -f "$(command -v node)")" conda/bin/node
chmod -R a+rX .
