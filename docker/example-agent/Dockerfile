ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM ${BASE_IMAGE}
RUN python3 -m venv /opt/agent && /opt/agent/bin/pip install --no-cache-dir openai==3.76.1
COPY agent.py /opt/agent/
USER 10001:10001
CMD ["/opt/agent/bin/python", "/opt/agent/agent.py"]
