"""Certificates are verified, with an authority that the test makes."""

import http.server
import os
import ssl
import subprocess
import sys
import threading

import pytest
from tenure import Bucket, TransferError


def certificate(folder, name, subject):
    request = ["openssl", "req", "-x509", "-nodes", "-days", "2"]
    request += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    request += ["-subj", f"/CN={name}", "-addext", f"subjectAltName={subject}"]
    request += ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.pem"]
    subprocess.run(request, check=True, capture_output=True)
    return folder / f"{name}.pem"


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        if self.path.endswith("/hang-up"):
            self.close_connection = True
            return
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture
def server(tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trusted = certificate(tmp_path, "ours", "IP:127.0.0.1")
    context.load_cert_chain(trusted, trusted.with_suffix(".key"))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = f"https://127.0.0.1:{server.server_port}/bucket"
        server.trusted, server.bodies = trusted, []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_trusted_certificate_works(server, monkeypatch):
    Bucket(server.url, ca_file=server.trusted).put("key", b"by option")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(server.trusted))
    Bucket(server.url).put("key", b"by variable")
    assert server.bodies == [b"by option", b"by variable"]


def test_any_other_is_refused_at_once_and_gets_nothing(server, tmp_path):
    for bucket in [
        Bucket(server.url),
        Bucket(server.url, ca_file=certificate(tmp_path, "theirs", "IP:127.0.0.1")),
        Bucket(server.url, ca_file=tmp_path / "missing.pem"),
        Bucket(server.url.replace("127.0.0.1", "localhost"), ca_file=server.trusted),
    ]:
        with pytest.raises(TransferError, match=r"/bucket/key: .*(certificate|SSL|missing.pem)"):
            bucket.put("key", b"private")
    assert server.bodies == []


def test_a_server_that_hangs_up_does_not_end_the_process(server):
    program = """if True:
        import signal, sys, tenure
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        try:
            tenure.Bucket(sys.argv[1], retries=1).put("hang-up", bytes(16 << 20))
        except tenure.TransferError as error:
            print(error)
    """
    variables = os.environ | {"AWS_CA_BUNDLE": str(server.trusted)}
    output = subprocess.check_output([sys.executable, "-c", program, server.url], env=variables)
    assert b"in 2 attempts" in output
