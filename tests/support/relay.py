"""Stands between a client and the tests' S3 server, to count requests and make them slow."""

import re
import socket
import socketserver
import threading
import time
from contextlib import suppress

_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1\.1\r\n")


class Relay(socketserver.ThreadingTCPServer):
    """`requests` holds the method and the path of each."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, s3, delay=0.0):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.upstream = ("127.0.0.1", int(s3.endpoint.rpartition(":")[2]))
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self.delay = delay
        self.requests = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.upstream) as upstream:
            threading.Thread(target=self._pass_on, args=(upstream, self.request), daemon=True).start()
            self._pass_on(self.request, upstream)

    def _pass_on(self, source, target):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if request := _REQUEST.match(data):
                    self.server.requests.append((request[1].decode(), request[2].decode()))
                    time.sleep(self.server.delay)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)
