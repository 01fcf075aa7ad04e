# promtool test rules alerts.test.yml
# Each alert fires for one series, and stays quiet for those that only resemble it.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="otela",instance="head"}', values: 0x9}
      - {series: 'up{job="otela",instance="well"}', values: 1x9}
      - {series: 'up{job="other",instance="x"}', values: 0x9}
    alert_rule_test:
      - alertname: OtelaNodeDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: head, job: otela}
            exp_annotations: {summary: "head cannot be scraped"}
  - interval: 1m
    input_series:
      - {series: 'otela_ready{instance="head"}', values: 0x30}
      - {series: 'otela_ready{instance="draining"}', values: 1x10 0x20}
    alert_rule_test:
      - alertname: OtelaNodeNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: head}
            exp_annotations: {summary: "head has not joined the mesh, or has left it"}
  - interval: 1m
    input_series:
      - {series: 'otela_ready{instance="head"}', values: 1x20}
      - {series: 'otela_group_workers{instance="head",identity_group="model=a"}', values: 2 2 1 stale}
      - {series: 'otela_group_workers{instance="head",identity_group="model=b"}', values: 2 1x20}
      - {series: 'otela_group_workers{instance="stopped",identity_group="model=b"}', values: 2 2 2 stale}
    alert_rule_test:
      - alertname: OtelaModelLost
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: head, identity_group: model=a}
            exp_annotations: {summary: "No worker offers model=a to head any more"}
  - interval: 1m
    input_series:
      - {series: 'otela_routing_requests_total{service="llm",status="200"}', values: 0+90x20}
      - {series: 'otela_routing_requests_total{service="llm",status="502"}', values: 0+10x20}
      - {series: 'otela_routing_requests_total{service="b",status="499"}', values: 0+99x20}
      - {series: 'otela_routing_requests_total{service="b",status="503"}', values: 0+1x20}
    alert_rule_test:
      - alertname: OtelaRequestsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, service: llm}
            exp_annotations: {summary: "10% of the requests for llm fail"}
  - interval: 1m
    input_series:
      - {series: 'otela_ready{instance="empty"}', values: 1x30}
      - {series: 'otela_routing_refusals_total{instance="empty",cause="no_providers"}', values: 0+5x30}
      - {series: 'otela_routing_refusals_total{instance="busy",cause="model_not_found"}', values: 0+1x30}
      - {series: 'otela_routing_refusals_total{instance="busy",cause="invalid_api_key"}', values: 0+90x30}
      - {series: 'otela_routing_requests_total{instance="busy",status="200"}', values: 0+100x30}
    alert_rule_test:
      - alertname: OtelaRequestsUnserved
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: empty}
            exp_annotations: {summary: "empty keeps refusing requests that it cannot serve"}
  - interval: 1m
    input_series:
      - {series: 'otela_routing_first_token_seconds_bucket{service="llm",le="10"}', values: 0+80x30}
      - {series: 'otela_routing_first_token_seconds_bucket{service="llm",le="30"}', values: 0+100x30}
      - {series: 'otela_routing_first_token_seconds_bucket{service="llm",le="+Inf"}', values: 0+100x30}
      - {series: 'otela_routing_first_token_seconds_bucket{service="b",le="10"}', values: 0+99x30}
      - {series: 'otela_routing_first_token_seconds_bucket{service="b",le="30"}', values: 0+100x30}
      - {series: 'otela_routing_first_token_seconds_bucket{service="b",le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - alertname: OtelaFirstTokenSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, service: llm}
            exp_annotations: {summary: "Streams of llm are slow to start"}
  - interval: 1m
    input_series:
      - {series: 'otela_group_queued{identity_group="model=a"}', values: 3x20}
      - {series: 'otela_group_queued{identity_group="model=b"}', values: 9 9 9 0 9 9 9 0 9 9 9 0 9}
    alert_rule_test:
      - alertname: OtelaQueueStanding
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, identity_group: model=a}
            exp_annotations: {summary: "Requests for model=a keep waiting for a free worker"}
  - interval: 1m
    input_series:
      - {series: 'otela_peer_ejected{peer_id="a"}', values: 1x20}
      - {series: 'otela_peer_ejected{peer_id="b"}', values: 0x10 1 1}
    alert_rule_test:
      - alertname: OtelaWorkerEjected
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, peer_id: a}
            exp_annotations: {summary: "Worker a keeps failing or stalling"}
  - interval: 1m
    input_series:
      - {series: 'otela_peer_tcp_retransmits_total{peer_id="a"}', values: 0+600x30}
      - {series: 'otela_peer_tcp_segments_total{peer_id="a"}', values: 0+6000x30}
      - {series: 'otela_peer_tcp_retransmits_total{peer_id="idle"}', values: 0+4x30}
      - {series: 'otela_peer_tcp_segments_total{peer_id="idle"}', values: 0+40x30}
      - {series: 'otela_peer_tcp_retransmits_total{peer_id="well"}', values: 0+6x30}
      - {series: 'otela_peer_tcp_segments_total{peer_id="well"}', values: 0+6000x30}
    alert_rule_test:
      - alertname: OtelaPeerLosingPackets
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, peer_id: a}
            exp_annotations: {summary: "10% of the segments to a are sent again"}
  - interval: 1m
    input_series:
      - {series: 'otela_scraper_errors_total{peer_id="a"}', values: 0+2x30}
      - {series: 'otela_scraper_errors_total{peer_id="b"}', values: 0 1x30}
    alert_rule_test:
      - alertname: OtelaEngineMetricsMissing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, peer_id: a}
            exp_annotations: {summary: "The engine metrics of a cannot be read"}
  - interval: 1m
    input_series:
      - {series: 'otela_access_log_dropped_total{instance="head"}', values: 0 0 7x9}
      - {series: 'otela_access_log_dropped_total{instance="well"}', values: 7x9}
    alert_rule_test:
      - alertname: OtelaAccessLogDropping
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: head}
            exp_annotations: {summary: "The access log of head has lost lines"}
  - interval: 1m
    input_series:
      - {series: 'otela_store_up{instance="head"}', values: 0x9}
      - {series: 'otela_store_up{instance="back"}', values: 0 0 1x9}
    alert_rule_test:
      - alertname: OtelaStoreDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: head}
            exp_annotations: {summary: "head cannot reach its store, so keys cannot be changed"}
