"""A loopback Talos Image Factory behind a new private CA: `factory.py IMAGE DIRECTORY`.

It writes `ca.pem` and then `url` into the directory, and serves the image for any schematic.
"""

import ssl
import sys
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

CA_NAME = "Tour Root CA"


def issue(
    name: str,
    key: ec.EllipticCurvePrivateKey,
    ca_key: ec.EllipticCurvePrivateKey,
    extension: x509.ExtensionType,
) -> bytes:
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
        .issuer_name(x509.Name.from_rfc4514_string(f"CN={CA_NAME}"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(extension, critical=True)
        .sign(ca_key, hashes.SHA256())
    )
    return certificate.public_bytes(Encoding.PEM)


def private_tls(directory: Path) -> ssl.SSLContext:
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    authority = issue(CA_NAME, ca_key, ca_key, x509.BasicConstraints(ca=True, path_length=None))
    leaf = issue("localhost", key, ca_key, x509.SubjectAlternativeName([x509.DNSName("localhost")]))
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (directory / "ca.pem").write_bytes(authority)
    (directory / "server.pem").write_bytes(leaf + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "server.pem")
    return context


def serve(image: bytes, directory: Path) -> None:
    class Factory(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if not (self.path.startswith("/image/") and self.path.endswith(".raw.xz")):
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(image)))
            self.end_headers()
            self.wfile.write(image)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Factory)
    server.socket = private_tls(directory).wrap_socket(server.socket, server_side=True)
    (directory / "url").write_text(f"https://localhost:{server.server_port}")
    server.serve_forever()


if __name__ == "__main__":
    serve(Path(sys.argv[1]).read_bytes(), Path(sys.argv[2]))
