import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@pytest.fixture
def collector():
    """An OTLP endpoint on loopback."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    def spans():
        batches = ExportTraceServiceRequest.FromString(b"".join(bodies)).resource_spans
        return [span for batch in batches for scope in batch.scope_spans for span in scope.spans]

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", bodies=bodies, spans=spans)
        server.shutdown()


@pytest.fixture
def run_app(temporal, store, name):
    """Runs observed_app.py to its end."""

    def run(model, logging, *messages, **environment):
        base = {key: value for key, value in os.environ.items() if not key.startswith("OTEL_")}
        base |= {"TEMPORAL_ADDRESS": temporal.address, "JINGWEI_STORE": store, "MODEL_KEY": "key"}
        done = subprocess.run(
            [
                sys.executable,
                Path(__file__).with_name("observed_app.py"),
                name,
                model.url,
                logging,
                *messages,
            ],
            env=base | environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        *reports, imported = done.stdout.splitlines()
        return SimpleNamespace(reports=list(map(json.loads, reports)), imported=imported, log=done.stderr)

    return run
