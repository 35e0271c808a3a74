# A mirror of a Postgres database, from the topics of debezium-connector.json. See docs/debezium.md.
kafka:
  brokers: [localhost:9092]

defaults:
  mode: debezium

tables:
  # pg.public.stock goes to mirror.stock, and so does each table that appears later.
  - name: mirror.{1}
    topic_pattern: 'pg\.public\.(.*)'

  # A table with settings of its own gets an entry of its own.
  - name: mirror.orders
    topics: [pg.public.orders]
    partition_by: [region]
