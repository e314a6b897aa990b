"""A forward proxy that speaks HTTP CONNECT and SOCKS5, and leads every tunnel to one server of the test's."""

import base64
import http.client
import socket
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

_SOCKS5, _NO_LOGIN, _PASSWORD, _IPV4 = 5, 0, 2, 1


class Tunnel(ThreadingTCPServer):
    """`asked` has the protocol and the host of each tunnel. With `login`, as "user:password", others are refused."""

    daemon_threads = True

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = urlsplit(upstream)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.login = None
        self.tls = None
        self.asked = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def get_request(self):
        connection, address = super().get_request()
        return self.tls.wrap_socket(connection, server_side=True) if self.tls else connection, address

    def __exit__(self, *failure):
        self.shutdown()
        super().__exit__(*failure)


class _Handler(StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            is_socks = self.rfile.peek(1)[:1] == bytes([_SOCKS5])
            if host := self.accept_socks() if is_socks else self.accept_connect():
                self.server.asked.append(("socks5" if is_socks else "connect", host))
                with socket.create_connection((self.server.upstream.hostname, self.server.upstream.port)) as upstream:
                    threading.Thread(target=_copy, args=(upstream, self.connection), daemon=True).start()
                    _copy(self.connection, upstream)

    def accept_connect(self):
        target = self.rfile.readline().split()[1].decode()
        given = http.client.parse_headers(self.rfile).get("Proxy-Authorization", "").removeprefix("Basic ")
        if self.server.login not in (None, base64.b64decode(given).decode()):
            self.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
            return None
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return target.rpartition(":")[0]

    def accept_socks(self):
        self.rfile.read(1)
        self.read_counted()
        self.wfile.write(bytes([_SOCKS5, _PASSWORD if self.server.login else _NO_LOGIN]))
        if self.server.login:
            self.rfile.read(1)
            is_wrong = f"{self.read_counted().decode()}:{self.read_counted().decode()}" != self.server.login
            self.wfile.write(bytes([1, is_wrong]))
            if is_wrong:
                return None
        address_type = self.rfile.read(4)[3]
        host = socket.inet_ntoa(self.rfile.read(4)) if address_type == _IPV4 else self.read_counted().decode()
        self.rfile.read(2)
        self.wfile.write(bytes([_SOCKS5, 0, 0, _IPV4]) + bytes(6))
        return host

    def read_counted(self):
        return self.rfile.read(self.rfile.read(1)[0])


def _copy(source, target):
    with suppress(OSError):
        while chunk := source.recv(65536):
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
