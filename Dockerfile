FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY engine engine
COPY service service
COPY examples/pipelines examples/pipelines
# Such as "s3,dask".
ARG EXTRAS=""
RUN python -m venv /opt/gradpipe \
    && /opt/gradpipe/bin/pip install --no-cache-dir --constraint requirements.lock ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.11-slim
# libgomp runs a kernel's threads.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 gradpipe \
    && install --directory --owner gradpipe --group gradpipe /var/lib/gradpipe /var/cache/gradpipe
COPY --from=build /opt/gradpipe /opt/gradpipe
ENV PATH=/opt/gradpipe/bin:$PATH \
    GRADPIPE_HOST=0.0.0.0 \
    GRADPIPE_PORT=8000 \
    GRADPIPE_STORE=/var/lib/gradpipe \
    GRADPIPE_CACHE_DIR=/var/cache/gradpipe
USER 10001
VOLUME ["/var/lib/gradpipe", "/var/cache/gradpipe"]
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s \
    CMD python -c "import httpx; httpx.get('http://127.0.0.1:$GRADPIPE_PORT/health/ready', trust_env=False).raise_for_status()"
ENTRYPOINT ["gradpipe"]
CMD ["serve"]
