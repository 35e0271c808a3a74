"""SeaweedFS as S3 and moto as Glue."""

import json
import os
import sys
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from rig.process import HOST, Scope, free_port, installed

ACCESS_KEY = "rig-access-key"
SECRET_KEY = "rig-secret-key"
REGION = "us-east-1"
BUCKET = "lake"


def isolate_environment() -> None:
    """Keeps every AWS SDK, here and in children, from the user's account and the metadata service."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID=ACCESS_KEY,
        AWS_SECRET_ACCESS_KEY=SECRET_KEY,
        AWS_REGION=REGION,
        AWS_DEFAULT_REGION=REGION,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    )


class S3:
    def __init__(self, scope: Scope) -> None:
        port = free_port()
        self.address = f"{HOST}:{port}"
        self.endpoint = f"http://{self.address}"
        identity = {
            "name": "rig",
            "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
            "actions": ["Admin", "Read", "Write", "List", "Tagging"],
        }
        (scope.directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = {
            "dir": ".",
            "ip": HOST,
            "ip.bind": HOST,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "master.electionTimeout": "1s",
            "master.raftHashicorp": "true",
            "volume.max": 64,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "s3.port": port,
            "s3.port.grpc": free_port(),
            "s3.port.iceberg": 0,
        }
        for part in ("master", "volume", "filer"):
            flags |= {f"{part}.port": free_port(), f"{part}.port.grpc": free_port()}
        weed = installed("RIG_SEAWEEDFS") / "bin/weed"
        server = scope.start("seaweedfs", [weed, "server", *(f"-{k}={v}" for k, v in flags.items())])
        server.wait_for_port(port)

        self.client: Any = boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            config=Config(s3={"addressing_style": "path"}, retries={"total_max_attempts": 1}),
        )
        server.wait_for("the first write to S3", self._writable)

    def _writable(self) -> bool:
        try:
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket=BUCKET)
            self.client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(4096))
        except (BotoCoreError, ClientError):
            return False
        return True

    @property
    def properties(self) -> dict[str, str]:
        """Iceberg's usual keys for this store."""
        return {
            "s3.endpoint": self.endpoint,
            "s3.access-key-id": ACCESS_KEY,
            "s3.secret-access-key": SECRET_KEY,
            "s3.region": REGION,
            "s3.path-style-access": "true",
        }


class Glue:
    def __init__(self, scope: Scope) -> None:
        port = free_port()
        self.properties = {
            "glue.endpoint": f"http://{HOST}:{port}",
            "glue.access-key-id": ACCESS_KEY,
            "glue.secret-access-key": SECRET_KEY,
            "glue.region": REGION,
        }
        command = [sys.executable, "-m", "moto.server", "--host", HOST, "--port", str(port)]
        scope.start("moto", command).wait_for_port(port)
