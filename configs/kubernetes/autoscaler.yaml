# Scales daemon.yaml on lag. It needs KEDA, which reads the offsets that ingest
# copies to each table's consumer group. That group has no members, which is no fault.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: ingest
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: ingest}
  minReplicaCount: 2 # never 0: the daemon also maintains idle tables
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      # Each change rebalances every table, and may move a key index. And lag is low
      # whenever the members keep up, which does not show that fewer would.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 120 # outlasts a restart's backlog
          policies: [{type: Pods, value: 2, periodSeconds: 180}]
        scaleDown:
          stabilizationWindowSeconds: 1800
          policies: [{type: Pods, value: 1, periodSeconds: 900}]
  triggers: # one for each busy table
    - type: kafka
      metadata:
        bootstrapServers: kafka:9092
        consumerGroup: ingest.shop.orders # kafka.group, a dot, and the table's name
        topic: orders
        # Per pod. Offsets move only at a commit, so a table that keeps up lags by up to an
        # interval's records. Take about twice what one pod can read in an interval.
        lagThreshold: "2000000"
        offsetResetPolicy: latest # Kafka forgets the offsets of a table that stays idle, and that is no lag
        excludePersistentLag: "true" # more pods do not help a table that is halted, or in an outage
