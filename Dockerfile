# Any image with Python 3.11 or later, and its venv module, will do.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
WORKDIR /src
# It pins the extras too, so the image can use a PostgreSQL ledger and send spans.
COPY constraints.txt ./
RUN python3 -m venv /opt/turnguard && /opt/turnguard/bin/pip install --no-cache-dir -r constraints.txt
COPY pyproject.toml README.md LICENSE ./
COPY proxy proxy
RUN /opt/turnguard/bin/pip install --no-cache-dir --no-deps . && /opt/turnguard/bin/pip check

FROM ${BASE_IMAGE}
COPY --from=build /opt/turnguard /opt/turnguard
RUN install -d -o 10001 -g 10001 /data
ENV PATH=/opt/turnguard/bin:$PATH \
    TURNGUARD_HOST=0.0.0.0 \
    TURNGUARD_LEDGER=/data/turns.db
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8742
# http.client, unlike urllib, takes no notice of HTTP_PROXY.
HEALTHCHECK --interval=10s --timeout=3s --start-period=10s CMD ["python3", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', os.environ.get('TURNGUARD_PORT', 8742)); c.request('GET', '/_turnguard/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["turnguard"]
CMD ["serve"]
