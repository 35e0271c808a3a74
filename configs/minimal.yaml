# One topic into one table, with a SQLite catalog and files under ./warehouse.
# The schema is inferred from the records. Every key: docs/config.md.
kafka:
  brokers: [localhost:9092]
tables:
  - name: shop.orders
    topics: [orders]
