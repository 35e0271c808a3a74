# A SQL catalog in Postgres, which other machines and engines can share.
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
catalog:
  # Percent-encode special characters in the password.
  uri: postgresql://ingest:${POSTGRES_PASSWORD}@localhost:5432/iceberg
  warehouse: s3://lake/warehouse
tables:
  - name: plant.readings
    topics: [readings]
    schema:
      sensor_id: long
      taken_at: timestamptz
      values: map<string, double>
      site:
        name: string
        floor: int
    partition_by: [day(taken_at), bucket(16, sensor_id)]
