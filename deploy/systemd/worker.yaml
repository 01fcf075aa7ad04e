# The settings of otela-worker.service. Everyone can read this file: OF_MESH_SECRET goes in worker.env.

# A head, by the address that it logs or by its list.
#bootstrap.addr: https://head.example.org:8092/v1/dnt/bootstraps

service:
  name: llm
  # Of an engine on 127.0.0.1. If people log in here, replace it with
  # `socket: /run/otela-worker/engine.sock`, and give vLLM that path as --uds.
  port: 8000

# Leave it out if the engine runs by itself, as one in a container must.
#subprocess: /opt/vllm/bin/vllm serve Qwen/Qwen3-8B --host 127.0.0.1 --port 8000

# These differ from a head's, so that both can run on one machine.
port: 8093
tcpport: 0
udpport: 0

# If these grow, so must the unit's TimeoutStopSec.
shutdown:
  grace: 0s
  drain_timeout: 10m
