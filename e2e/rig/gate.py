"""A proxy before a REST catalog, which lets a test act between a commit's preparation and its arrival."""

import threading
from collections.abc import Callable
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rig.process import HOST, Scope, free_port


class Gate:
    """Holds each request whose body `holds` accepts, until `opened` is set."""

    def __init__(self, scope: Scope, target: str, holds: Callable[[bytes], bool]) -> None:
        self.reached, self.opened = reached, opened = threading.Event(), threading.Event()

        class Handler(BaseHTTPRequestHandler):
            def forward(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if holds(body):
                    reached.set()
                    opened.wait()
                upstream = HTTPConnection(target.removeprefix("http://"))
                upstream.request(self.command, self.path, body, {"Content-Type": "application/json"})
                response = upstream.getresponse()
                answer = response.read()
                upstream.close()
                self.send_response_only(response.status)
                self.send_header("Content-Length", str(len(answer)))
                self.end_headers()
                self.wfile.write(answer)

            do_GET = do_HEAD = do_POST = forward

        server = ThreadingHTTPServer((HOST, free_port()), Handler)
        self.uri = f"http://{HOST}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        for step in (server.server_close, server.shutdown, opened.set):
            scope.cleanup.callback(step)
