# A REST catalog with OAuth, and files on an S3-compatible store.
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
catalog:
  type: rest
  uri: ${CATALOG_URI:-http://localhost:8181}
  warehouse: s3://lake/warehouse
  properties:
    credential: ${CATALOG_CLIENT_ID}:${CATALOG_CLIENT_SECRET}
    # Leave these out if the catalog vends credentials.
    s3.endpoint: ${S3_ENDPOINT:-http://localhost:8333}
    s3.region: us-east-1
    s3.access-key-id: ${S3_ACCESS_KEY_ID}
    s3.secret-access-key: ${S3_SECRET_ACCESS_KEY}
memory: 1GiB
defaults:
  checkpoint:
    interval: 30s
tables:
  - name: shop.orders
    topics: [orders]
    schema:
      order_id: long not null
      total: decimal(12,2)
      placed_at: timestamptz
    partition_by: [day(placed_at)]
    checkpoint:
      interval: 5s
  - name: shop.page_views
    topics: [views-web, views-app]
    start: latest
