"""The Dockerfile's command and the manifest's settings, applied to the real program."""

import json
import re

import pytest
import yaml
from support.server import ROOT, Server

DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
DEPLOYMENT, SERVICE = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
POD = DEPLOYMENT["spec"]["template"]
(CONTAINER,) = POD["spec"]["containers"]
FLAGS = dict(argument.split("=", 1) for argument in CONTAINER["args"])
SECRET = {"api-key": "sesame"}


def instruction(name):
    (runtime,) = [stage for stage in DOCKERFILE.split("\nFROM ") if stage.splitlines()[0].endswith(" AS runtime")]
    return re.findall(rf"^{name} (.*)", runtime, re.MULTILINE)[-1]


@pytest.fixture
def container(tiny, tmp_path):
    """As the pod would run it, but with a small model, a free loopback port and a temporary volume."""
    program, command, *flags = json.loads(instruction("ENTRYPOINT"))
    assert (program, command, flags) == ("outrider", "serve", ["--host", "0.0.0.0"])
    env = dict([instruction("ENV").replace(instruction("VOLUME"), str(tmp_path)).split("=")])
    for variable in CONTAINER["env"]:
        reference = variable["valueFrom"]["secretKeyRef"]
        if not reference.get("optional"):
            env[variable["name"]] = SECRET[reference["key"]]
    arguments = [f"{flag}={value}" for flag, value in (FLAGS | {"--model": tiny}).items() if flag != "--port"]
    # The server is reached only if a later --host replaces the image's.
    with Server(tiny, "--host", "127.0.0.2", *arguments, "--host", "127.0.0.1", env=env) as running:
        yield running


def test_probes_and_scrapes_need_no_key_but_the_api_does(container):
    paths = [CONTAINER[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "readiness", "liveness")]
    for path in [*paths, POD["metadata"]["annotations"]["prometheus.io/path"]]:
        assert container.http.get(path).status_code == 200, path
    assert container.http.get("/v1/models").status_code == 401
    assert container.http.get("/v1/models", headers={"x-api-key": SECRET["api-key"]}).status_code == 200


def test_sigterm_ends_the_server_within_the_grace_period(container):
    pause = int(CONTAINER["lifecycle"]["preStop"]["exec"]["command"][-1])
    assert POD["spec"]["terminationGracePeriodSeconds"] > pause + int(FLAGS["--shutdown-timeout"])
    container.process.terminate()
    assert container.process.wait(60) == 0


def test_the_manifest_agrees_with_itself_and_the_image():
    (port,) = CONTAINER["ports"]
    scraped = POD["metadata"]["annotations"]["prometheus.io/port"]
    assert str(port["containerPort"]) == FLAGS["--port"] == scraped == instruction("EXPOSE")
    probed = {CONTAINER[f"{kind}Probe"]["httpGet"]["port"] for kind in ("startup", "readiness", "liveness")}
    assert probed == {SERVICE["spec"]["ports"][0]["targetPort"]} == {port["name"]}
    assert SERVICE["spec"]["selector"] == DEPLOYMENT["spec"]["selector"]["matchLabels"] == POD["metadata"]["labels"]
    assert POD["spec"]["securityContext"]["runAsUser"] == int(instruction("USER"))
    assert [mount["mountPath"] for mount in CONTAINER["volumeMounts"]] == [instruction("VOLUME")]
