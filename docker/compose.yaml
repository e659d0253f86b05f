# A master, two workers and Prometheus:
#   docker compose -f docker/compose.yaml up -d
#   docker compose -f docker/compose.yaml exec master drover run -- hostname
# They talk in plaintext on a network of their own. Ports are published on loopback only.
name: drover

x-drover: &drover
  image: drover:0.1.0
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-server: &server
  <<: *drover
  restart: unless-stopped
  # Above drain_grace + kill_grace.
  stop_grace_period: 40s
  depends_on:
    tokens: {condition: service_completed_successfully}

services:
  # Makes the workers' tokens, once. The admin token stays in the master's own volume.
  tokens:
    <<: *drover
    build: {context: .., dockerfile: docker/Dockerfile}
    command:
      - sh
      - -ec
      - |
        for scope in worker read; do
          [ -s $$scope ] || head -c 24 /dev/urandom | base64 >$$scope
        done
    healthcheck: {disable: true}
    volumes: ["tokens:/work"]

  master:
    <<: *server
    command:
      - --slots=0
      - --listen=0.0.0.0:7400
      - --allow-plaintext
      - --worker-token-file=/run/tokens/worker
      - --read-token-file=/run/tokens/read
    ports: ["127.0.0.1:7400:7400"]
    # `data` has the store and encryption.key, without which its jobs' environments cannot be read.
    volumes: ["data:/var/lib/drover", "tokens:/run/tokens:ro", "work:/work", /tmp]

  worker:
    <<: *server
    command: [worker, "--master=master:7400", --token-file=/run/tokens/worker, --slots=2, --data-dir=/var/lib/drover]
    # Jobs may reserve this much. Without a limit, each worker would offer all of the machine's memory.
    # mem_limit: 4g
    # For `drover` under `docker compose exec`.
    environment:
      DROVER_SERVER: master:7400
      DROVER_TOKEN_FILE: /run/tokens/read
    # So that the workers stop first, and can still report.
    depends_on: [master]
    deploy: {replicas: 2}
    # /tmp holds scratch folders and spooled output, so it is on disk: a tmpfs would count as memory.
    volumes: ["tokens:/run/tokens:ro", "work:/work", /tmp]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/drover/monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

volumes:
  data:
  prometheus:
  tokens:
  work:
