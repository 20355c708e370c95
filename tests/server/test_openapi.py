import subprocess
import sys

import pytest

import annserve
from annserve.server.routes import OPERATIONS
from tests.server.support import IDS, METADATA, VECTORS

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_every_route_is_in_the_schema(api):
    document = api.get("/openapi.json").json()
    described = {
        f"{method.upper()} {path}" for path, methods in document["paths"].items() for method in methods
    }
    assert described == {operation.route for operation in OPERATIONS}
    assert document["components"]["schemas"]["Search"]["properties"]["k"]["maximum"] == 10_000


@pytest.mark.parametrize(
    ("phases", "examples"),
    [("fuzzing", 8), pytest.param("examples,coverage,fuzzing", 200, marks=pytest.mark.long)],
)
def test_schemathesis_finds_no_500_and_no_answer_outside_the_schema(pair, tmp_path, phases, examples):
    # The requests go to a real index of one dimension, which many generated vectors fit.
    name = f"fuzzed-{examples}"
    annserve.build(VECTORS[:, :1], pair.folder / name, ids=IDS, metadata=METADATA)
    (tmp_path / "schemathesis.toml").write_text(
        f"""
        [[operations]]
        include-method = "POST"
        parameters = {{ "path.name" = "{name}" }}

        [[operations]]
        include-method = ["PUT", "DELETE"]
        parameters = {{ "path.name" = "{name}-made" }}
        """
    )
    options = ["--checks", CHECKS, "--phases", phases, "--max-examples", str(examples), "--seed", "1"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{pair.server.url}/openapi.json", *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
    assert pair.metric("request_seconds_count", index=name, status="200") > 0
    assert pair.metric("request_seconds_count", status="500") == 0
