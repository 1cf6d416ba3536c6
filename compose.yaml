x-proxy: &proxy
  build: .
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  # Longer than SHUTDOWN_GRACE_SECONDS, so that the last streams get their endings.
  stop_grace_period: 40s

x-settings: &settings
  TURNGUARD_UPSTREAM: ${TURNGUARD_UPSTREAM:-https://api.openai.com/v1}
  # A second upstream, at http://turnguard:8742/profiles/azure/v1. While this is empty, that path gets 404.
  TURNGUARD_PROFILES__AZURE__UPSTREAM: ${TURNGUARD_PROFILES__AZURE__UPSTREAM:-}
  TURNGUARD_MODE: ${TURNGUARD_MODE:-}
  TURNGUARD_MAX_WAIT_SECONDS: ${TURNGUARD_MAX_WAIT_SECONDS:-}
  # Your browser is not on the container's loopback, so the page needs this.
  TURNGUARD_ADMIN_TOKEN: ${TURNGUARD_ADMIN_TOKEN:-}

services:
  turnguard:
    <<: *proxy
    ports:
      - "127.0.0.1:8742:8742"
    environment: *settings
    volumes:
      - ledger:/data

  agent:
    profiles: [example]
    build: docker/example-agent
    environment:
      OPENAI_BASE_URL: http://turnguard:8742/v1
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      MODEL: ${MODEL:-gpt-5.4}
    depends_on:
      turnguard:
        condition: service_healthy

  # Two replicas with one ledger. Other containers reach either as http://replica:8742/v1.
  replica:
    <<: *proxy
    profiles: [fleet]
    deploy:
      replicas: 2
    ports:
      - "127.0.0.1:8743-8744:8742"
    environment:
      <<: *settings
      TURNGUARD_LEDGER: postgresql://turnguard@postgres/turnguard
      PGPASSWORD: ${POSTGRES_PASSWORD:-}
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    profiles: [fleet]
    image: postgres:15
    environment:
      POSTGRES_USER: turnguard
      # The image refuses to start while this is empty.
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=turnguard]
      interval: 2s
      retries: 30
    volumes:
      - postgres:/var/lib/postgresql/data
    restart: unless-stopped

volumes:
  ledger:
  postgres:
