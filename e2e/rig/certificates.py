"""A throwaway certificate authority, with a server and a client certificate."""

from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization

from rig.process import HOST


class Certificates:
    def __init__(self, directory: Path) -> None:
        self.ca = directory / "ca.pem"
        self.server_key_and_cert = directory / "server.pem"
        self.client_cert = directory / "client.pem"
        self.client_key = directory / "client.key"

        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca)

        server = authority.issue_cert(HOST)
        # Java reads only PKCS #8 keys.
        key = serialization.load_pem_private_key(server.private_key_pem.bytes(), None).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        self.server_key_and_cert.write_bytes(key + server.cert_chain_pems[0].bytes())

        client = authority.issue_cert("client.test", common_name="client")
        client.cert_chain_pems[0].write_to_path(self.client_cert)
        client.private_key_pem.write_to_path(self.client_key)
