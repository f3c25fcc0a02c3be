"""A real HTTP server that takes payments and then gives no answer."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.promises.waiting import Gate


class Bank(ThreadingHTTPServer):
    """`/slow` pays once the gate opens. `/silent` pays and keeps quiet. `/rude` pays and hangs up."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Counter)
        self.url, self.gate = f"http://127.0.0.1:{self.server_port}", Gate()
        self.received, self.paid = [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.gate.open()
        self.shutdown()
        self.server_close()


class _Counter(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.append(self.path)
        if self.path == "/slow":
            self.server.gate.hold()
        self.server.paid.append(self.path)
        if self.path == "/silent":
            self.server.gate.hold()
