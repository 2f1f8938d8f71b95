FROM python:3.11.14-slim-bookworm

ENV DO_NOT_TRACK=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PYTHONUNBUFFERED=1

COPY pyproject.toml README.md constraints.txt /src/
COPY fairmon /src/fairmon
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[postgres,s3]" \
    && useradd --create-home --uid 10001 fairmon \
    && install --directory --owner fairmon /data

USER fairmon
WORKDIR /data
CMD ["fairmon", "--help"]
