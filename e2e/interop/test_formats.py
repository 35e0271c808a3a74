"""Records from Confluent's serializers, whose schemas change while the daemon runs."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

READERS = ("pyiceberg", "spark")
AT = datetime(2031, 3, 4, 12, 0, 0, 250000, UTC)
# The emulator gives a GUID when a schema is looked up, but not when it is registered.
IN_HEADER = {"schema.id.serializer": header_schema_id_serializer, "auto.register.schemas": False}

# Version 2 widens the ID and adds parts[].grade, and version 3 drops the tags.
EVENTS = [
    (1, {"id": 1, "at": AT, "parts": [{"sku": "é"}], "tags": ["a", "b"]}),
    (2, {"id": 2**53 + 1, "at": AT, "parts": [{"sku": "x", "grade": 4}], "tags": []}),
    (3, {"id": 3, "at": AT, "parts": [{"sku": "y", "grade": -5}]}),
    (1, {"id": 4, "at": AT, "parts": [{"sku": "z"}], "tags": ["c"]}),
]


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def avro(client, version, conf):
    part = record("plant.Part", sku="string", **({"grade": "int"} if version > 1 else {}))
    client.register_schema("part", Schema(json.dumps(part), "AVRO"))
    fields = {
        "id": "long" if version > 1 else "int",
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "parts": {"type": "array", "items": "plant.Part"},
    } | ({"tags": {"type": "array", "items": "string"}} if version < 3 else {})
    references = [SchemaReference("plant.Part", "part", min(version, 2))]
    return AvroSerializer(client, Schema(json.dumps(record("Pump", **fields)), "AVRO", references), conf=conf)


def protobuf(client, version, conf):
    grade = 'field { name: "grade" number: 2 type: TYPE_SINT32 }'
    tags = 'field { name: "tags" number: 4 type: TYPE_STRING label: LABEL_REPEATED }'
    text = f"""
        name: "pump.proto" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
        message_type {{
            name: "Part" field {{ name: "sku" number: 1 type: TYPE_STRING }} {grade if version > 1 else ""}
        }}
        message_type {{
            name: "Pump"
            field {{ name: "id" number: 1 type: {"TYPE_INT64" if version > 1 else "TYPE_INT32"} }}
            field {{ name: "at" number: 2 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }}
            field {{ name: "parts" number: 3 type: TYPE_MESSAGE type_name: ".Part" label: LABEL_REPEATED }}
            {tags if version < 3 else ""}
        }}"""
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    pump = message_factory.GetMessageClass(pool.FindMessageTypeByName("Pump"))
    serializer = ProtobufSerializer(pump, client, conf)
    return lambda event, context: serializer(pump(**event), context)


def json_schema(client, version, conf):
    part = {"sku": {"type": "string"}} | ({"grade": {"type": "integer"}} if version > 1 else {})
    properties = {
        "id": {"type": "integer"},
        "at": {"type": "string", "format": "date-time"},
        "parts": {"type": "array", "items": {"type": "object", "properties": part}},
    } | ({"tags": {"type": "array", "items": {"type": "string"}}} if version < 3 else {})
    schema = json.dumps({"title": "Pump", "type": "object", "properties": properties})
    return JSONSerializer(schema, client, lambda event, _: event | {"at": event["at"].isoformat()}, conf)


def send(job, serialize, event, key=None):
    headers = []
    value = serialize(event, SerializationContext(job.topic, MessageField.VALUE, headers))
    sender = job.rig.kafka.sender(job.topic)
    sender.producer.produce(job.topic, value, key, headers=headers)
    sender.flush()


def use_registry(job, **settings):
    job.create_topic()
    job.settings |= settings
    job.ingest.config["schema_registry"] = job.rig.registry.config


@pytest.mark.parametrize(
    ("name", "serializer"),
    [("avro", avro), ("protobuf", protobuf), ("json", json_schema)],
    ids=["avro", "protobuf", "json"],
)
def test_schema_changes(job, name, serializer):
    use_registry(job, format=name, on_error="halt")
    daemon = job.ingest.start()
    for version, event in EVENTS:
        serialize = serializer(job.rig.registry.connect(), version, {})
        if version == 3:
            serialize(event, SerializationContext(job.topic, MessageField.VALUE))
            serialize = serializer(job.rig.registry.connect(), version, IN_HEADER)
        send(job, serialize, event)
        job.wait_until_caught_up(daemon)
    assert daemon.stop() == 0

    rows = [
        {"tags": None} | event | {"parts": [{"grade": None} | part for part in event["parts"]]}
        for _, event in EVENTS
    ]
    job.assert_rows(sorted(rows, key=lambda row: row["id"]), READERS)


def test_avro_types_and_keys(job):
    use_registry(job, format="avro", key_format="avro")
    client = job.rig.registry.connect()
    schema = record(
        "Reading",
        id="long",
        price={"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 4},
        day={"type": "int", "logicalType": "date"},
        token={"type": "string", "logicalType": "uuid"},
        state={"type": "enum", "name": "State", "symbols": ["idle", "busy"]},
        mac={"type": "fixed", "name": "Mac", "size": 2},
        limits={"type": "map", "values": "float"},
        either=["null", "long", "string"],
        previous=["null", "Reading"],
    )
    event = {
        "id": 1,
        "price": Decimal("-12345678901234567890123.4567"),
        "day": date(1969, 12, 31),
        "token": UUID(int=7),
        "state": "busy",
        "mac": b"\x00\xff",
        "limits": {"low": 0.5},
        "either": "7",
        "previous": None,
    }
    key_serializer = AvroSerializer(client, json.dumps(record("Key", id="long")))
    key = key_serializer({"id": 1}, SerializationContext(job.topic, MessageField.KEY))
    send(job, AvroSerializer(client, json.dumps(schema)), event, key)

    assert "schema registry: ok" in job.ingest.call("check").stdout
    job.ingest.catch_up()
    landed = {"limits": [("low", 0.5)], "either": {"long": None, "string": "7"}, "_kafka_key": '{"id":1}'}
    job.assert_rows([event | landed], READERS)

    job.ingest.config["schema_registry"] = job.rig.registry.config | {"password": "not-the-password"}
    refused = job.ingest.call("check", status=1)
    assert "username and password" in refused.stdout
    assert "not-the-password" not in refused.stdout + refused.stderr
