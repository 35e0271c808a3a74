# A table for each change-data topic, one table for all log topics, and one topic split in two.
kafka:
  brokers: [localhost:9092]

defaults:
  drop: [customer.email]

tables:
  # pg.public.orders goes to cdc.orders, and so does each topic that appears later.
  - name: cdc.{1}
    topic_pattern: 'pg\.public\.(.*)'

  # An entry that names a topic takes it away from every pattern.
  - name: finance.ledger
    topics: [pg.public.ledger]
    on_error: halt

  - name: ops.logs
    topic_pattern: 'logs\..*'
    kafka_columns: [topic, partition, offset, timestamp, key, headers]

  - name: shop.sales
    topics: [events]
    where: {type: [placed, paid]}
  - name: shop.returns
    topics: [events]
    where: {type: returned}
