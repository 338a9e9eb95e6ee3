route:
  receiver: tickets
  group_by: [alertname, job, kind]
  repeat_interval: 12h
  routes:
    - matchers: [severity="page"]
      receiver: pager
      group_wait: 0s
      group_interval: 1m
      repeat_interval: 1h

# One cause, one page.
inhibit_rules:
  - source_matchers: [alertname=~"StreamAdDown|StreamAdNotReady"]
    target_matchers: [alertname=~"StreamAd(NoDesk|NoTelemetry|FallingBehind|WorkerUnavailable)"]
    equal: [job]
  - source_matchers: [alertname="StreamAdNoTelemetry"]
    target_matchers: [alertname=~"TelemetrySourcesSilent|TelemetryIncomplete"]
    equal: [job]

# Nothing is sent until a receiver is filled in.
receivers:
  - name: pager
    # pagerduty_configs:
    #   - routing_key_file: /run/secrets/pagerduty
  - name: tickets
    # webhook_configs:
    #   - url: https://tickets.example/alertmanager
