# Apache Kafka and one worker that runs ./scripts/billing, for trying neap out: docker compose up
# The broker has one node and no security, and forgets everything at `docker compose down -v`.
# The other examples' services are in profiles, and start when named: docker compose up analytics

services:
  kafka:
    image: apache/kafka:4.1.1
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      # Containers reach it at kafka:29092, and programs on this machine at 127.0.0.1:9092.
      KAFKA_LISTENERS: INSIDE://:29092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:29092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:29092", --list]
      interval: 10s
      timeout: 30s
      retries: 12

  worker: &worker
    build: .
    image: neap
    pull_policy: build # An image of that name in a registry would be somebody else's.
    depends_on:
      kafka:
        condition: service_healthy
    environment:
      NEAP_BROKERS: kafka:29092
      NEAP_LOG_FORMAT: text
      NEAP_ADMIN_TOKEN: ${NEAP_ADMIN_TOKEN:-} # Lets the dashboard show the texts of errors.
      BILLING_DEMO: 1 # Has the example publish three invoices when it loads.
    volumes:
      - ./scripts/billing:/scripts:ro
    ports:
      - 127.0.0.1:9464:9464
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 40s # The drain timeout, and the 10 s that a worker gets after it.

  pulsar:
    profiles: [pulsar]
    image: apachepulsar/pulsar:4.0.7
    # With this address, it tells clients to keep to the one at which they reached it.
    command: [bin/pulsar, standalone, --no-functions-worker, --no-stream-storage, --advertised-address, localhost]
    ports:
      - 127.0.0.1:6650:6650
      - 127.0.0.1:8080:8080
    healthcheck:
      test: [CMD, bin/pulsar-admin, namespaces, bundles, public/default]
      interval: 10s
      timeout: 30s
      retries: 12

  billing-on-pulsar:
    <<: *worker
    profiles: [pulsar]
    depends_on:
      pulsar:
        condition: service_healthy
    environment:
      NEAP_BROKERS: pulsar://pulsar:6650
      NEAP_PULSAR_ADMIN: http://pulsar:8080
      NEAP_LOG_FORMAT: text
      NEAP_ADMIN_TOKEN: ${NEAP_ADMIN_TOKEN:-}
      BILLING_DEMO: 1
    ports:
      - 127.0.0.1:9466:9464

  redis:
    profiles: [redis, analytics]
    image: redis:7.4
    command: [redis-server, --appendonly, "yes"]
    ports:
      - 127.0.0.1:6379:6379
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
      retries: 12

  clickhouse:
    profiles: [clickhouse, analytics]
    image: clickhouse/clickhouse-server:25.8
    ports:
      - 127.0.0.1:8123:8123
    environment: &clickhouse-account
      CLICKHOUSE_USER: analytics
      CLICKHOUSE_PASSWORD: analytics
    volumes:
      - ./scripts/analytics/events.sql:/docker-entrypoint-initdb.d/events.sql:ro
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]
      interval: 5s
      retries: 24

  analytics:
    profiles: [analytics]
    build:
      context: .
      args:
        PACKAGES: libmaxminddb0 lua-yaml uap-core
    image: neap-analytics
    pull_policy: build
    depends_on:
      kafka:
        condition: service_healthy
      redis:
        condition: service_healthy
      clickhouse:
        condition: service_healthy
    environment:
      <<: *clickhouse-account
      NEAP_BROKERS: kafka:29092
      NEAP_LOG_FORMAT: text
      NEAP_ADMIN_TOKEN: ${NEAP_ADMIN_TOKEN:-}
      NEAP_REPLICATION_FACTOR: 1 # The example asks for three brokers.
      REDIS_URL: redis://redis:6379
      CLICKHOUSE_URL: http://clickhouse:8123
      GEOIP_DATABASE: ${GEOIP_DATABASE:+/city.mmdb} # If you set it, that file is mounted.
    volumes:
      - ./scripts/analytics:/scripts:ro
      - ${GEOIP_DATABASE:-/dev/null}:/city.mmdb:ro
    ports:
      - 127.0.0.1:9465:9464
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 40s
