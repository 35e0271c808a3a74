# Each event of an outbox once, from the topics of outbox-connector.json. See docs/outbox.md.
kafka:
  brokers: [localhost:9092]

tables:
  # outbox.event.order goes to events.order.
  - name: events.{1}
    topic_pattern: 'outbox\.event\.(.*)'
    mode: dedup
    key: header:id
    kafka_columns: [partition, offset, timestamp, key, headers]
