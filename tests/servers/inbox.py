"""A server on loopback that keeps the JSON that is posted to it."""

import http.server
import json
import threading


class Inbox(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.heard, self.refused = [], 0
        self.status, self.location = 204, ""
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05]).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["Content-Length"])), self.server.status
        if status == 204:
            self.server.heard.append(json.loads(body))
        else:
            self.server.refused += 1
        self.send_response(status)
        self.send_header("Location", self.server.location)
        self.end_headers()

    def log_message(self, *arguments):
        pass
