# Kafka over TLS with a SCRAM login.
kafka:
  brokers: [kafka-1.example.com:9093, kafka-2.example.com:9093]
  tls:
    ca_file: /etc/ingest/ca.pem
    # For mutual TLS:
    # cert_file: /etc/ingest/client.pem
    # key_file: /etc/ingest/client.key
  sasl:
    mechanism: scram-sha-512
    username: ingest
    password: ${KAFKA_PASSWORD}
tables:
  - name: bank.payments
    topics: [payments]
    on_error: halt
