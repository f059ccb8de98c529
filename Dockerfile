FROM python:3.11 AS build
# That image has a compiler, with which capture from PostgreSQL is faster.
WORKDIR /source
COPY . .
RUN python -m venv /opt/cdc && /opt/cdc/bin/pip install --no-cache-dir --constraint constraints.txt '.[all]'
RUN install --mode 644 deploy/healthcheck.py /opt/cdc/healthcheck.py

FROM python:3.11-slim
RUN apt-get update && apt-get install --yes --no-install-recommends tini && rm -r /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --no-create-home cdc && install --directory --owner cdc --group cdc --mode 700 /data
COPY --from=build /opt/cdc /opt/cdc

# A container's loopback cannot be published, so the hub listens on all of the container's addresses.
# It warns of that until it has TLS: see docs/tls.md.
ENV PATH=/opt/cdc/bin:$PATH CDC_DATA_DIR=/data CDC_HOST=0.0.0.0
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8080 1883 8883

HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-I", "/opt/cdc/healthcheck.py"]

# tini passes signals on, and reaps what a killed worker leaves behind.
ENTRYPOINT ["tini", "-s", "--", "cdc"]
CMD ["hub"]
