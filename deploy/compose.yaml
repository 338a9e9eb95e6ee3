# The whole path on one machine; every port is published on loopback only.
#   STREAM_AD_TOKEN=some-secret docker compose -f deploy/compose.yaml up --build
name: stream-ad

x-stream-ad: &stream-ad
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    kafka: {condition: service_healthy}

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 15s
      timeout: 15s
      start_period: 1m

  worker:
    <<: *stream-ad
    command: [run, --bootstrap, "kafka:19092"]
    restart: unless-stopped
    stop_grace_period: 40s
    ports: ["127.0.0.1:8000:8000"]
    environment:
      STREAM_AD_TOKEN: ${STREAM_AD_TOKEN:?set it to a secret of your choice}

  replay:
    <<: *stream-ad
    command: [replay, grid, --bootstrap, "kafka:19092"]
    healthcheck: {disable: true}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    restart: unless-stopped
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./prometheus/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/stream-ad.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/stream-ad.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/stream-ad.json:ro
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true" # read-only, and shows no more than /metrics does
      GF_SECURITY_ADMIN_PASSWORD: ${STREAM_AD_TOKEN}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/stream-ad.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"

volumes:
  kafka:
  prometheus:
