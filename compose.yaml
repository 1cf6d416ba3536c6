services:
  turnguard:
    build: .
    ports:
      - "127.0.0.1:8742:8742"
    environment:
      TURNGUARD_UPSTREAM: ${TURNGUARD_UPSTREAM:-https://api.openai.com/v1}
      # Your browser is not on the container's loopback, so the page needs this.
      TURNGUARD_ADMIN_TOKEN: ${TURNGUARD_ADMIN_TOKEN:-}
    volumes:
      - ledger:/data
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    # Longer than SHUTDOWN_GRACE_SECONDS, so that the last streams get their endings.
    stop_grace_period: 30s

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

volumes:
  ledger:
