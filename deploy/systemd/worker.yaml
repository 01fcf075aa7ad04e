# The settings of otela-worker.service. Everyone can read this file: secrets go in worker.env.

# A head, by the address that it logs or by its list.
#bootstrap.addr: http://203.0.113.10:8092/v1/dnt/bootstraps

service:
  name: llm
  port: 8000

# Leave it out if the engine runs by itself, as one in a container must.
#subprocess: /opt/vllm/bin/vllm serve Qwen/Qwen3-8B --host 127.0.0.1 --port 8000

# These differ from a head's, so that both can run on one machine.
port: 8093
tcpport: 0
udpport: 0
# Clients come through a head, where their keys are checked.
security.allow_anonymous: false

# If these grow, so must the unit's TimeoutStopSec.
shutdown:
  grace: 0s
  drain_timeout: 10m
