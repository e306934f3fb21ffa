"""A self-signed certificate, which serves as authority, server and client certificate at once.

certificate = Certificate(tmp_path)
server = RedisServer(processes, **certificate.server_config()).start()
f"rediss://127.0.0.1:{data_port(server)}/0?{certificate.query}"
"""

import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlencode

from tests.support.ports import HOST, free_port
from tests.support.processes import MissingProgram


class Certificate:
    def __init__(self, directory, name=f"IP:{HOST}"):
        if not shutil.which("openssl"):
            raise MissingProgram("openssl is not on PATH: `apt-get install openssl`")
        directory = Path(tempfile.mkdtemp(prefix="tls-", dir=directory))
        self.path, self.key = directory / "cert.pem", directory / "key.pem"
        command = "openssl req -x509 -nodes -days 2 -subj /CN=tests -newkey ec"
        command += f" -pkeyopt ec_paramgen_curve:prime256v1 -addext subjectAltName={name}"
        command += " -addext keyUsage=digitalSignature,keyCertSign"
        files = ["-out", self.path, "-keyout", self.key]
        subprocess.run([*command.split(), *files], check=True, capture_output=True)
        self.identity = urlencode({"ssl_certfile": self.path, "ssl_keyfile": self.key})
        self.query = f"{self.identity}&{urlencode({'ssl_ca_certs': self.path})}"

    def server_config(self):
        """Clients must show the certificate too. The plain port stays open, for the test alone."""
        return {
            "tls_port": free_port(),
            "tls_cert_file": self.path,
            "tls_key_file": self.key,
            "tls_ca_cert_file": self.path,
            "tls_replication": "yes",
        }


def tls_config(certificate):
    return certificate.server_config() if certificate else {}


def data_port(server):
    """The port for the product and for other servers."""
    return server.config.get("tls_port", server.port)


def url_for(kind, servers, path="", certificate=None):
    hosts = ",".join(f"{HOST}:{data_port(server)}" for server in servers)
    scheme = "+".join(filter(None, ["rediss" if certificate else "redis", kind]))
    return f"{scheme}://{hosts}/{path}" + (f"?{certificate.query}" if certificate else "")
