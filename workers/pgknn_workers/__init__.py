"""The Celery app that runs pgknn's jobs."""
