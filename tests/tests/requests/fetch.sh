#!/bin/sh
# Fetches the real servers and clients of this suite into the current directory, which is empty.
set -eu
micromamba create --quiet --yes --always-copy --prefix "$PWD/conda" --channel conda-forge \
    gitea python=3.13 grpcio websockets httpx h2 requests > /dev/null

# Unpacked and not installed, which would start them as services.
apt-get download -qq squid squid-common squid-langpack libecap3 libltdl7 libnetfilter-conntrack3 libnfnetlink0 2> /dev/null
for package in ./*.deb; do dpkg-deb --extract "$package" squid; done
rm ./*.deb
apt-get download -qq openssh-server libwrap0 2> /dev/null
for package in ./*.deb; do dpkg-deb --extract "$package" sshd; done
chmod -R a+rX .
