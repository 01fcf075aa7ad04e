# The settings of otela-head.service. Everyone can read this file, so it holds no secret.
# The head makes its mesh-secret and admin-token in /var/lib/otela-head/.config/opentela.
role: head

# The name or address at which workers reach this machine.
#public-addr: head.example.org

# A renewed pair is taken up without a restart.
# If a proxy on this machine ends TLS, replace this section with `http_bind: 127.0.0.1`.
tls:
  cert: /etc/otela/tls/fullchain.pem
  key: /etc/otela/tls/privkey.pem

# If these grow, so must the unit's TimeoutStopSec.
shutdown:
  grace: 5s
  drain_timeout: 10m
