# Workers connect to every head, and never through the load balancer.
bootstrap.addr:
  - http://203.0.113.10:8092/v1/dnt/bootstraps
  - http://203.0.113.11:8092/v1/dnt/bootstraps
service:
  name: llm
  port: 8000
# Clients come through a head, where their keys are checked.
security.allow_anonymous: false
