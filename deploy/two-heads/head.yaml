# For both heads. Each gets its own address from a variable: OF_PUBLIC_ADDR=203.0.113.10
role: head
# A head skips itself in this list.
bootstrap.addr:
  - http://203.0.113.10:8092/v1/dnt/bootstraps
  - http://203.0.113.11:8092/v1/dnt/bootstraps
# The load balancer. Limits then apply to each client's address, and not to this one.
security.trusted_proxies: [203.0.113.80]
shutdown:
  # The load balancer notices within two checks.
  grace: 5s
  drain_timeout: 10m
