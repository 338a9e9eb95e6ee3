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
