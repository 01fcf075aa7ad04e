# For both heads. Each gets its own name from a variable: OF_PUBLIC_ADDR=head-1.example.org
role: head
# Missing, it stops the head, which would otherwise make a secret and a mesh of its own.
mesh.secret_file: ~/.config/opentela/mesh-secret
# A head skips itself in this list.
bootstrap.addr:
  - https://head-1.example.org:8092/v1/dnt/bootstraps
  - https://head-2.example.org:8092/v1/dnt/bootstraps
# For this head's own name, which workers and the load balancer check.
tls:
  cert: /etc/otela/tls/fullchain.pem
  key: /etc/otela/tls/privkey.pem
# Keys, teams, limits and usage. The password is in PGPASSWORD or ~/.pgpass.
store.url: postgres://otela@db.example.org/otela?sslmode=verify-full&sslrootcert=/etc/otela/tls/database-ca.pem
# The load balancer. Limits then apply to each client's address, and not to this one.
security.trusted_proxies: [203.0.113.80]
shutdown:
  # The load balancer notices within two checks.
  grace: 5s
  drain_timeout: 10m
