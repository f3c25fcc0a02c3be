# From the repository's root: docker build -f deploy/Dockerfile -t jingwei-app:0.2.0 .
FROM python:3.11-slim AS build
WORKDIR /source
COPY LICENSE README.md constraints.txt pyproject.toml ./
COPY jingwei jingwei
RUN python -m venv /opt/jingwei \
    && /opt/jingwei/bin/pip install --no-cache-dir --constraint constraints.txt \
        ".[encryption,mcp,otel,postgres,prometheus,serve]"

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --no-create-home jingwei
COPY --from=build /opt/jingwei /opt/jingwei
WORKDIR /app
COPY deploy/app.py ./
ENV PATH=/opt/jingwei/bin:$PATH PYTHONUNBUFFERED=1 JINGWEI_HTTP_PORT=9464
USER 10001:10001
HEALTHCHECK --interval=10s --timeout=10s --start-period=30s \
    CMD ["python", "-c", "from http.client import HTTPConnection as C; c = C('127.0.0.1', 9464); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["jingwei"]
CMD ["worker", "app.py", "--log-json"]
