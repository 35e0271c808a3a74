# Amazon MSK into the Glue catalog and S3. Credentials and the region come from
# the AWS SDK's default chain: the environment, a profile or a role.
kafka:
  brokers: ${MSK_BOOTSTRAP_BROKERS}
  sasl:
    mechanism: aws-msk-iam
catalog:
  type: glue
  warehouse: s3://${BUCKET}/warehouse
tables:
  - name: shop.orders
    topics: [orders]
    partition_by: [day(_kafka_timestamp)]
    checkpoint:
      interval: 1m
