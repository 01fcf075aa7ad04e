# Every key of a fleet file. Keys may be added here, and none may be changed or removed.
name: production
head: [http://203.0.113.10:8092]
admin_token_file: /etc/otela/token
budgets:
  alpha: {gpus: 64}
deployments:
  - cluster: alpha
    backend: vllm
    cmd: serve
    preset: pair
    model: m
    capacity: 2.5
    cost: 12
    replicas:
      min: 1
      max: 8
      requests_each: 16
      cool_down: 20m
    renew_before: 45m
