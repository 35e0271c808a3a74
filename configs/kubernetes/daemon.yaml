# Runs several members of `ingest run`; see docs/cluster.md. Set the image and the config.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ingest
data:
  ingest.yaml: |
    kafka:
      brokers: [kafka:9092]
      # With no instance_id, a pod that stops hands its partitions over at once.
      # To have them wait for its return, set these two:
      # instance_id: ${POD_NAME}
      # session_timeout: 90s
    catalog:
      type: rest
      uri: http://catalog:8181
      warehouse: lake
    http:
      listen: 0.0.0.0:9464 # serves no text of records; `ingest status` says why a table has halted
    memory: 1GiB
    state_dir: /var/lib/ingest
    shutdown_timeout: 45s
    tables:
      - name: shop.orders
        topics: [orders]
---
# Gives each pod a name, such as ingest-0.ingest, for Prometheus and `ingest doctor`.
apiVersion: v1
kind: Service
metadata:
  name: ingest
spec:
  clusterIP: None
  publishNotReadyAddresses: true # those are the ones to ask
  selector: {app.kubernetes.io/name: ingest}
  ports:
    - {name: http, port: 9464, targetPort: http}
---
# Not a Deployment: a pod that keeps its host name and its state_dir keeps its name
# in the group. So it gets its tables' roles back, and has their key indexes.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ingest
spec:
  serviceName: ingest
  replicas: 2 # remove this with autoscaler.yaml, or each apply resets it
  podManagementPolicy: Parallel # members have no order
  minReadySeconds: 20 # lets the group settle between the steps of a rollout
  selector:
    matchLabels: {app.kubernetes.io/name: ingest}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ingest}
    spec:
      terminationGracePeriodSeconds: 60 # above shutdown_timeout, for the last commit and the hand-over
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: ingest}
      containers:
        - name: ingest
          image: ingest # your image with the binary
          command: [ingest, run, -c, /etc/ingest/ingest.yaml]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          envFrom:
            - secretRef: {name: ingest, optional: true} # for ${VARIABLES} in the config
          ports:
            - {name: http, containerPort: 9464}
          # Neither fails for an outage or a halt, which no restart would mend.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 1280Mi}
            limits: {memory: 1280Mi} # a quarter above `memory`; with keys, add room for the index's cache
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/ingest, readOnly: true}
            - {name: state, mountPath: /var/lib/ingest}
      volumes:
        - name: config
          configMap: {name: ingest}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi} # any pod may come to hold every table's key index
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ingest
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: ingest}
