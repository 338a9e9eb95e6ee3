# From the repository's root: docker build -f deploy/Dockerfile -t stream-ad .
FROM python:3.11-slim-bookworm AS build
ENV PIP_NO_CACHE_DIR=1 PATH=/opt/stream-ad/bin:$PATH
# The CPU build goes in first: the default one brings gigabytes of CUDA libraries.
RUN python -m venv /opt/stream-ad && pip install --index-url https://download.pytorch.org/whl/cpu "torch>=2.5"
WORKDIR /source
COPY pyproject.toml README.md ./
COPY stream_ad stream_ad
COPY replay replay
RUN pip install .

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --home-dir /tmp --no-create-home stream-ad
COPY --from=build /opt/stream-ad /opt/stream-ad
# Only /tmp is written to, so the root file system can be read-only.
ENV PATH=/opt/stream-ad/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba STREAM_AD_HTTP=0.0.0.0:8000
USER 10001:10001
WORKDIR /tmp
EXPOSE 8000
HEALTHCHECK --start-period=2m CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/healthz')"]
ENTRYPOINT ["stream-ad"]
CMD ["run"]
