"""As much of an ntfy server as syshold uses, on port 8099."""

import json
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

topics: defaultdict[str, list[object]] = defaultdict(list)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        message = json.loads(body) if self.path == "/" else {"topic": self.path[1:], "message": body}
        topics[message["topic"]].append(message)
        self.send_response(200)
        self.end_headers()

    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        messages, sent = topics[self.path.split("/")[1]], 0
        while sent < len(messages) or "poll=1" not in self.path:
            for message in messages[sent:]:
                self.wfile.write(json.dumps(message).encode() + b"\n")
                sent += 1
            time.sleep(0.05)


ThreadingHTTPServer(("127.0.0.1", 8099), Handler).serve_forever()
