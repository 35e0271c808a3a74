"""A Schema Registry that asks for a password, and Confluent's client for it."""

import base64

from confluent_kafka.schema_registry import SchemaRegistryClient

from rig.process import HOST, Scope, free_port, installed

USER = "producer"
PASSWORD = "rig-registry-password"


class Registry:
    """`config` is the schema_registry section of ingest.yaml."""

    def __init__(self, scope: Scope) -> None:
        port = free_port()
        url, login = f"http://{HOST}:{port}", f"{USER}:{PASSWORD}"
        header = "Basic " + base64.b64encode(login.encode()).decode()
        scope.start("registry", [installed("RIG_REGISTRY"), f"{HOST}:{port}", header]).wait_for_port(port)
        self.config = {"url": url, "username": USER, "password": PASSWORD}
        self._client_config = {"url": url, "basic.auth.user.info": login}

    def connect(self) -> SchemaRegistryClient:
        """Returns a client with nothing cached."""
        return SchemaRegistryClient(self._client_config)
