# Alerts for the nodes that Prometheus scrapes as job "otela". docs/operations.md says what to do.
# The thresholds suit chat traffic; change them for yours.
groups:
  - name: otela
    rules:
      - alert: OtelaNodeDown
        expr: up{job="otela"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"

      - alert: OtelaNodeNotReady
        expr: otela_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not joined the mesh, or has left it"

      - alert: OtelaStoreDown
        expr: otela_store_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its store, so keys cannot be changed"

      # A group's series end with its last worker, so it is looked for in the past.
      - alert: OtelaModelLost
        expr: |
          (max_over_time(otela_group_workers[30m]) > 0 unless otela_group_workers > 0)
            and on (instance) otela_ready == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker offers {{ $labels.identity_group }} to {{ $labels.instance }} any more"

      - alert: OtelaRequestsFailing
        expr: |
          sum by (instance, service) (rate(otela_routing_requests_total{status=~"5.."}[5m]))
            / sum by (instance, service) (rate(otela_routing_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests for {{ $labels.service }} fail"

      # These find no worker, so the rule above never sees them.
      - alert: OtelaRequestsUnserved
        expr: |
          sum by (instance) (rate(otela_routing_refusals_total{cause=~"no_providers|model_not_found|degraded|auth_unavailable"}[5m]))
            > 0.05 * (sum by (instance) (rate(otela_routing_requests_total[5m])) or 0 * max by (instance) (otela_ready))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing requests that it cannot serve"

      - alert: OtelaFirstTokenSlow
        expr: |
          histogram_quantile(0.95,
            sum by (instance, service, le) (rate(otela_routing_first_token_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Streams of {{ $labels.service }} are slow to start"

      - alert: OtelaQueueStanding
        expr: min_over_time(otela_group_queued[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests for {{ $labels.identity_group }} keep waiting for a free worker"

      - alert: OtelaWorkerEjected
        expr: avg_over_time(otela_peer_ejected[10m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.peer_id }} keeps failing or stalling"

      # Below a segment a second, one loss would be a large share.
      - alert: OtelaPeerLosingPackets
        expr: |
          rate(otela_peer_tcp_retransmits_total[5m])
            / (rate(otela_peer_tcp_segments_total[5m]) > 1) > 0.03
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the segments to {{ $labels.peer_id }} are sent again"

      - alert: OtelaEngineMetricsMissing
        expr: rate(otela_scraper_errors_total[5m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The engine metrics of {{ $labels.peer_id }} cannot be read"

      - alert: OtelaAccessLogDropping
        expr: increase(otela_access_log_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The access log of {{ $labels.instance }} has lost lines"
