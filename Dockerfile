FROM python:3.11-slim

RUN --mount=type=bind,target=/source pip install --no-cache-dir '/source[text]' \
    && useradd --create-home pgknn

USER pgknn
WORKDIR /home/pgknn
# Compiled kernels are cached here, since the installed package is read-only.
ENV NUMBA_CACHE_DIR=/home/pgknn/.cache/numba

CMD ["pgknn", "worker"]
