"""Stands in for the public registries and a forge: a resolver, and HTTPS under their real names.

usage: serve.py ADDRESS RESOLVER. It serves ./HOST/PATH, and prints each lookup and request.
"""

import http.server
import socket
import ssl
import struct
import sys
import threading
from pathlib import Path

ADDRESS, RESOLVER = sys.argv[1:]
# Nothing listens here, and it comes first.
DEAD = "127.0.0.9"


def resolve(server: socket.socket) -> None:
    while True:
        query, peer = server.recvfrom(512)
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode())
            at += query[at] + 1
        name = ".".join(labels)
        print("dns", name, flush=True)
        addresses = [DEAD, ADDRESS] if name == "pypi.org" else [ADDRESS]
        addresses = addresses if query[at + 1 : at + 3] == b"\0\1" else []
        records = b"".join(struct.pack(">3HIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(one) for one in addresses)
        header = query[:2] + struct.pack(">5H", 0x8180, 1, len(addresses), 0, 0)
        server.sendto(header + query[12 : at + 5] + records, peer)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        print(self.command, self.headers["Host"] + self.path, flush=True)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        file = Path(self.headers["Host"] + self.path.split("?")[0])
        file = file / "index.html" if file.is_dir() else file
        found = self.command == "GET" and file.is_file()
        body = file.read_bytes() if found else b"{}"
        self.send_response(200 if found else 404)
        self.send_header("Content-Type", "text/html" if file.suffix == ".html" else "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_POST = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass


resolver = socket.socket(type=socket.SOCK_DGRAM)
resolver.bind((RESOLVER, 53))
threading.Thread(target=resolve, args=[resolver], daemon=True).start()
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("server.crt", "server.key")
web = http.server.ThreadingHTTPServer((ADDRESS, 443), Handler, bind_and_activate=False)
web.server_name, web.server_port = ADDRESS, 443
web.socket = tls.wrap_socket(socket.create_server((ADDRESS, 443)), server_side=True, do_handshake_on_connect=False)
print("ready", flush=True)
web.serve_forever()
