# Put POSTGRES_PASSWORD and REDIS_PASSWORD in .env first: see docs/operations.md.
name: pgknn

x-pgknn: &pgknn
  build: .
  init: true
  environment:
    PGKNN_DATABASE_URL: postgresql://pgknn@postgres/pgknn
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    PGKNN_BROKER_URL: redis://:${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}@redis/0

services:
  postgres:
    image: pgvector/pgvector:0.8.6-pg18
    restart: unless-stopped
    command: [postgres, -c, maintenance_work_mem=1GB, -c, max_wal_size=4GB, -c, jit=off]
    shm_size: 2gb # a parallel index build takes maintenance_work_mem from here
    stop_grace_period: 2m
    environment:
      POSTGRES_USER: pgknn
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP: the server that first initialises the volume listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=pgknn]
      interval: 5s
      start_period: 5m

  redis:
    image: redis:8
    restart: unless-stopped
    user: redis
    # The password goes in on standard input, out of the process list. Nothing is saved: jobs live in Postgres.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        requirepass "$$REDISCLI_AUTH"
        save ""
        END
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  migrate:
    <<: *pgknn
    command: [pgknn, migrate]
    depends_on:
      postgres: { condition: service_healthy }

  worker:
    <<: *pgknn
    restart: unless-stopped
    command: [pgknn, worker]
    depends_on:
      migrate: { condition: service_completed_successfully }
      redis: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -m, pgknn_workers.health]
      interval: 15s
      start_period: 1m

volumes:
  postgres:
