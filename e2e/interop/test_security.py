"""TLS and SASL against the broker's own implementations."""

import pytest

from rig.kafka import PASSWORD, USER, unsigned_token

PASSWORD_MECHANISMS = ["plain", "scram-sha-256", "scram-sha-512"]


def connect(job, listener, **kafka):
    job.create_topic()
    job.produce_ids(range(10))
    job.kafka["brokers"] = [job.rig.kafka.listeners[listener]]
    if "tls" in listener:
        job.kafka["tls"] = {"ca_file": str(job.rig.kafka.certificates.ca)}
    job.kafka |= kafka


def assert_lands(job):
    result = job.ingest.catch_up()
    job.assert_ids(range(10))
    return result.stdout + result.stderr


def refusal(job):
    result = job.ingest.call("check", status=1)
    return result.stdout + result.stderr


def test_tls(job):
    connect(job, "tls")
    assert_lands(job)


def test_an_unknown_authority_is_refused(job):
    connect(job, "tls", tls={"enabled": True})
    assert "ca_file" in refusal(job)


def test_mutual_tls(job):
    connect(job, "mtls")
    assert "cert" in refusal(job)

    certificates = job.rig.kafka.certificates
    job.kafka["tls"] |= {"cert_file": str(certificates.client_cert), "key_file": str(certificates.client_key)}
    assert_lands(job)


@pytest.mark.parametrize("listener", ["sasl", "sasl_tls"])
@pytest.mark.parametrize("mechanism", PASSWORD_MECHANISMS)
def test_password(job, mechanism, listener):
    connect(job, listener, sasl={"mechanism": mechanism, "username": USER, "password": PASSWORD})
    assert PASSWORD not in assert_lands(job)


@pytest.mark.parametrize("mechanism", PASSWORD_MECHANISMS)
def test_a_mistyped_password_is_refused(job, mechanism):
    connect(job, "sasl_tls", sasl={"mechanism": mechanism, "username": USER, "password": "mistyped-secret"})
    message = refusal(job)
    assert "sasl" in message.lower()
    assert "mistyped-secret" not in message


@pytest.mark.parametrize("listener", ["sasl", "sasl_tls"])
def test_oauthbearer(job, listener):
    token = unsigned_token()
    connect(job, listener, sasl={"mechanism": "oauthbearer", "token": token})
    assert token not in assert_lands(job)


def test_an_expired_token_is_refused(job):
    token = unsigned_token(lifetime=-3600)
    connect(job, "sasl_tls", sasl={"mechanism": "oauthbearer", "token": token})
    message = refusal(job)
    assert "sasl" in message.lower()
    assert token not in message
