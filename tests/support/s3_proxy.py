"""An HTTP proxy on loopback in front of the tests' S3 server, which records requests and injects faults."""

import http.client
import ssl
import threading
from collections.abc import Callable
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@dataclass
class Reply:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""

    @classmethod
    def from_error(cls, status, code):
        return cls(status, body=f"<Error><Code>{code}</Code><Message>injected</Message></Error>".encode())


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]
    body: bytes
    upstream_address: str

    def forward(self):
        """The Host header is kept, so the signature stays valid."""
        path = urlsplit(self.target)._replace(scheme="", netloc="").geturl()
        with closing(http.client.HTTPConnection(self.upstream_address)) as connection:
            connection.request(self.method, path, self.body, self.headers)
            response = connection.getresponse()
            return Reply(response.status, dict(response.getheaders()), response.read())


@dataclass
class S3Proxy:
    url: str
    handle_request: Callable[[Request], Reply] = Request.forward
    requests: list[Request] = field(default_factory=list)


@contextmanager
def run_s3_proxy(upstream_url, certificate=None):
    """With `certificate`, a PEM file that also holds its key, the proxy serves HTTPS."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
            request = Request(self.command, self.path, headers, body, urlsplit(upstream_url).netloc)
            proxy.requests.append(request)
            reply = proxy.handle_request(request)
            reply.headers.pop("Transfer-Encoding", None)
            with suppress(OSError):  # the client may have timed out
                self.send_response_only(reply.status)
                for name, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.body)

        do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = relay_request

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        proxy = S3Proxy(f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield proxy
        finally:
            server.shutdown()
