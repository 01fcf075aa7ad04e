# Workers connect to every head, and never through the load balancer.
bootstrap.addr:
  - https://head-1.example.org:8092/v1/dnt/bootstraps
  - https://head-2.example.org:8092/v1/dnt/bootstraps
service:
  name: llm
  # Of an engine on 127.0.0.1.
  port: 8000
