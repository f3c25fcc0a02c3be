# Temporal, its Web UI, PostgreSQL, a Turn worker, two pools and the console. See docs/operating.md.
name: jingwei

x-journal: &journal
  TEMPORAL_ADDRESS: temporal:7233
  JINGWEI_STORE: postgresql://journal@postgres/jingwei
  PGPASSWORD: ${JOURNAL_PASSWORD:?Put a password in deploy/.env}
  JINGWEI_KEYS: # passed on only if it is set

x-worker: &worker
  build: {context: .., dockerfile: deploy/Dockerfile}
  environment: *journal
  depends_on:
    namespace: {condition: service_completed_successfully}
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 2m # longer than any tool's timeout

services:
  turns:
    <<: *worker
    command: [worker, app.py, --log-json]
    environment:
      <<: *journal
      MODEL_URL: ${MODEL_URL:?Put your model server's URL in deploy/.env}
      MODEL_NAME: ${MODEL_NAME:?Put the model's name in deploy/.env}
      MODEL_API_KEY:
    extra_hosts: ["host.docker.internal:host-gateway"]

  search:
    <<: *worker
    command: [worker, app.py, --log-json, --pool, search, --concurrency, "16"]

  payments:
    <<: *worker
    command: [worker, app.py, --log-json, --pool, payments, --concurrency, "4", --rate, "10"]

  console:
    <<: *worker
    command: [serve, app.py, --log-json, --no-worker, --host, 0.0.0.0, --port, "8321"]
    environment:
      <<: *journal
      JINGWEI_TOKEN: ${JINGWEI_TOKEN:?Put a token in deploy/.env}
      JINGWEI_TEMPORAL_UI: http://127.0.0.1:8233
      JINGWEI_ALLOW_HOST: # passed on only if it is set
    ports: ["127.0.0.1:8321:8321"]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8321))"]

  postgres:
    image: postgres:16
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Put a password in deploy/.env}
      TEMPORAL_DB_PASSWORD: &temporal-password ${TEMPORAL_DB_PASSWORD:?Put a password in deploy/.env}
      JOURNAL_PASSWORD: ${JOURNAL_PASSWORD:?Put a password in deploy/.env}
    command: [postgres, -c, max_connections=300]
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./compose/databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      # Over TCP, because the server that runs databases.sql listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 60
    restart: unless-stopped

  schema:
    image: temporalio/admin-tools:1.31.0
    environment:
      SQL_PASSWORD: *temporal-password
    entrypoint: [sh, /setup/schema.sh]
    volumes: ["./compose:/setup:ro"]
    depends_on:
      postgres: {condition: service_healthy}

  temporal:
    image: temporalio/server:1.31.0
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *temporal-password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: config/dynamicconfig/jingwei.yaml
    volumes: ["./compose/dynamic-config.yaml:/etc/temporal/config/dynamicconfig/jingwei.yaml:ro"]
    ports: ["127.0.0.1:7233:7233"]
    depends_on:
      schema: {condition: service_completed_successfully}
    restart: unless-stopped

  namespace:
    image: temporalio/admin-tools:1.31.0
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    entrypoint: [sh, /setup/namespace.sh]
    volumes: ["./compose:/setup:ro"]
    depends_on: [temporal]

  ui:
    image: temporalio/ui:2.49.1
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NOTIFY_ON_NEW_VERSION: "false"
      TEMPORAL_CSRF_COOKIE_INSECURE: "true" # plain HTTP, on loopback
    ports: ["127.0.0.1:8233:8080"]
    depends_on:
      namespace: {condition: service_completed_successfully}
    restart: unless-stopped

volumes:
  postgres:
