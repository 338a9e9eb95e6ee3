# The host names are those of compose.yaml. Rules and dashboard take every job whose name starts with stream-ad.
global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

scrape_configs:
  - job_name: stream-ad
    static_configs:
      - targets: [worker:8000]
  # List each `stream-ad bridge --http HOST:PORT` here. A bridge is no worker, so its job has another name.
  - job_name: pmu-bridge
    static_configs:
      - targets: []
