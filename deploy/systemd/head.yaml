# The settings of otela-head.service. Everyone can read this file: secrets go in head.env.
role: head

# The address at which workers reach this machine.
#public-addr: 203.0.113.10

# Forward for nobody without a key, also if the file of keys is missing.
#security.allow_anonymous: false

# If these grow, so must the unit's TimeoutStopSec.
shutdown:
  grace: 5s
  drain_timeout: 10m
