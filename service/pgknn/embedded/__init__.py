"""A local Postgres, Redis and Celery worker, installed and run on demand."""
