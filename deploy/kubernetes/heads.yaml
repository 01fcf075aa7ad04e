# Two heads. docs/install.md has the steps, and the two Secrets that this needs.
apiVersion: v1
kind: ConfigMap
metadata:
  name: otela-head
data:
  cfg.yaml: |
    role: head
    # Change the domain.
    bootstrap.addr:
      - https://otela-head-0.example.org:8092/v1/dnt/bootstraps
      - https://otela-head-1.example.org:8092/v1/dnt/bootstraps
    tls.cert: /etc/otela/tls/tls.crt
    tls.key: /etc/otela/tls/tls.key
    # As many as the CPU request. The default is one for each core of the machine.
    dataplane.threads: 2
    production_logging: true
    shutdown:
      # Time for the cluster to take a terminating pod out of its services.
      grace: 15s
      drain_timeout: 10m
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: otela-head
spec:
  replicas: 2
  serviceName: otela-heads
  # Neither head should wait for the other to start.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: otela-head}
  template:
    metadata:
      labels: {app.kubernetes.io/name: otela-head}
    spec:
      # Above shutdown.grace plus shutdown.drain_timeout.
      terminationGracePeriodSeconds: 660
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        # Most runtimes' profile refuses io_uring, and the head then uses epoll.
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: otela-head}
      containers:
        - name: otela
          # Change this to where you pushed the image.
          image: registry.example.org/otela:0.2.0
          args: [start, --config, /etc/otela/settings/cfg.yaml, --config-dir, /etc/otela/secrets]
          env:
            # With identity-secret, the pod's name gives the same peer ID every time.
            - name: OF_SEED
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # Change the domain. Each name points at the Service of that pod, below.
            - name: OF_PUBLIC_ADDR
              value: $(OF_SEED).example.org
          # OF_STORE_URL and OF_STORE_DIR, for teams and usage.
          envFrom:
            - secretRef: {name: otela-store, optional: true}
          ports:
            - {name: https, containerPort: 8092}
            - {name: mesh, containerPort: 43905}
          # The two probes are all that the port answers in plain HTTP.
          readinessProbe:
            httpGet: {path: /v1/ready, port: https}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # Not /v1/ready, which also fails while a head joins or drains.
          livenessProbe:
            httpGet: {path: /v1/health, port: https}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "2", memory: 2Gi}
            # Request bodies alone may take routing.max_buffered_bytes, which is 1 GiB.
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/otela/settings, readOnly: true}
            - {name: secrets, mountPath: /etc/otela/secrets, readOnly: true}
            - {name: tls, mountPath: /etc/otela/tls, readOnly: true}
            - {name: store, mountPath: /var/lib/otela}
      volumes:
        # The last copy of the database, and usage that has not reached it.
        - name: store
          emptyDir: {}
        - name: settings
          configMap: {name: otela-head}
        # As files, new API keys and a renewed certificate reach the heads without a restart.
        # The mode is 0440: for fsGroup alone.
        - name: secrets
          secret: {secretName: otela-head, defaultMode: 288}
        - name: tls
          secret: {secretName: otela-tls, defaultMode: 288}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: otela-head
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: otela-head}
---
# For clients. The heads end TLS themselves, and see each client's own address.
apiVersion: v1
kind: Service
metadata:
  name: otela
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector: {app.kubernetes.io/name: otela-head}
  ports:
    - {name: https, port: 443, targetPort: https}
---
# Gives each pod a name inside the cluster, as a StatefulSet needs.
apiVersion: v1
kind: Service
metadata:
  name: otela-heads
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: otela-head}
  ports:
    - {name: https, port: 8092, targetPort: https}
---
# For workers and the other head, which connect to each head by its own address.
apiVersion: v1
kind: Service
metadata:
  name: otela-head-0
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  publishNotReadyAddresses: true
  selector:
    statefulset.kubernetes.io/pod-name: otela-head-0
  ports:
    - {name: mesh, port: 43905, targetPort: mesh}
    - {name: https, port: 8092, targetPort: https}
---
apiVersion: v1
kind: Service
metadata:
  name: otela-head-1
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  publishNotReadyAddresses: true
  selector:
    statefulset.kubernetes.io/pod-name: otela-head-1
  ports:
    - {name: mesh, port: 43905, targetPort: mesh}
    - {name: https, port: 8092, targetPort: https}
