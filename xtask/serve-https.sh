#!/bin/sh
# For the benchmark: starts nginx in ~/nginx, once, with a file of 100 bytes and one of 1 GiB.
set -eu
test ! -d ~/nginx || exit 0
mkdir ~/nginx
cd ~/nginx
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench \
    -addext subjectAltName=IP:203.0.113.20 -keyout key.pem -out server.pem
truncate -s 100 small
truncate -s 1G large
cat > nginx.conf <<END
pid nginx.pid;
events {}
http {
    access_log off;
    keepalive_requests 1000000;
    $(for kind in client_body proxy fastcgi uwsgi scgi; do echo "${kind}_temp_path tmp;"; done)
    server { listen 203.0.113.20:8443 ssl; ssl_certificate server.pem; ssl_certificate_key key.pem; root .; }
}
END
nginx -p "$PWD" -c nginx.conf -e error.log
