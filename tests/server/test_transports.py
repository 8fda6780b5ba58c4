"""TLS and Unix sockets. A model that does not exist shows that an error comes before the model is loaded."""

import contextlib
import shutil
import socket
import ssl
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.server import Server, failure_to_start, wait_until
from support.wire import read_to_end

NO_MODEL = "/no/such/model"


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """NAME.crt and NAME.key. `ca` signs all but `stranger`."""
    folder = tmp_path_factory.mktemp("pem")

    def openssl(command):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)

    new = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={0} -keyout {0}.key -out {0}.crt"
    signed = " -CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for name in ("ca", "stranger"):
        openssl(new.format(name) + " -addext keyUsage=keyCertSign,digitalSignature")
    for name in ("server", "renewed", "client"):
        openssl(new.format(name) + signed)
    openssl("pkey -in server.key -aes128 -passout pass:word -out locked.key")
    return folder


def client(pem, name=None):
    context = ssl.create_default_context(cafile=pem / "ca.crt")
    if name:
        context.load_cert_chain(pem / f"{name}.crt", pem / f"{name}.key")
    return context


def identity(folder):
    return ["--ssl-certfile", folder / "server.crt", "--ssl-keyfile", folder / "server.key"]


def connect(server, context):
    return context.wrap_socket(server.connect(), server_hostname="127.0.0.1", suppress_ragged_eofs=False)


def is_answered(server, context):
    try:
        with connect(server, context) as connection:
            connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            return read_to_end(connection).startswith(b"HTTP/1.1 200")
    except (ssl.SSLError, ConnectionError):
        return False


@pytest.fixture(scope="module")
def secure(tiny, pem):
    with Server(tiny, *identity(pem), "--ssl-ciphers", "ECDHE-ECDSA-AES128-GCM-SHA256", tls=client(pem)) as running:
        yield running


def test_https_carries_streams_and_large_bodies(secure):
    assert secure.post("/v1/completions", {"prompt": "Hi", "stream": True}).text.endswith("data: [DONE]\n\n")
    tokens = secure.post("/tokenize", {"prompt": "abc" * 500_000}).json()["tokens"]
    assert secure.post("/detokenize", {"tokens": tokens}).json()["prompt"] == "abc" * 500_000
    assert f"listens on {secure.url}" in secure.log()


def test_plain_http_gets_no_answer_and_harms_nobody(secure, pem):
    with secure.connect() as connection, contextlib.suppress(ConnectionResetError):
        connection.sendall(b"GET /health HTTP/1.1\r\n\r\n")
        assert b"HTTP" not in read_to_end(connection)
    assert is_answered(secure, client(pem))


def test_only_the_listed_ciphers_serve_tls_1_2(secure, pem):
    context = client(pem)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with connect(secure, context) as connection:
        assert connection.cipher()[0] == "ECDHE-ECDSA-AES128-GCM-SHA256"
    context.set_ciphers("ECDHE-ECDSA-AES256-GCM-SHA384")
    assert not is_answered(secure, context)


@pytest.mark.parametrize(("requirement", "answered"), [(1, [True, True, False]), (2, [True, False, False])])
def test_client_certificates(tiny, pem, requirement, answered):
    flags = [*identity(pem), "--ssl-ca-certs", pem / "ca.crt", "--ssl-cert-reqs", requirement]
    with Server(tiny, *flags, tls=client(pem, "client")) as server:
        assert [is_answered(server, client(pem, name)) for name in ("client", None, "stranger")] == answered


def test_refresh_takes_new_files_and_survives_bad_ones(tiny, pem, tmp_path):
    def served_name():
        with connect(server, client(pem)) as connection:
            return connection.getpeercert()["subject"][0][0][1]

    for name in ("server.crt", "server.key"):
        shutil.copy(pem / name, tmp_path)
    with Server(tiny, *identity(tmp_path), "--enable-ssl-refresh", tls=client(pem)) as server:
        shutil.copy(pem / "renewed.crt", tmp_path / "server.crt")
        wait_until(lambda: "the old ones stay" in server.log(), "the mismatch to be noticed")
        assert served_name() == "server"
        shutil.copy(pem / "renewed.key", tmp_path / "server.key")
        wait_until(lambda: served_name() == "renewed", "the new certificate")


def test_a_handshake_that_stalls_is_dropped(tiny, pem, tmp_path):
    both = tmp_path / "both.pem"
    both.write_text((pem / "server.key").read_text() + (pem / "server.crt").read_text())
    with (
        Server(tiny, "--ssl-certfile", both, env={"OUTRIDER_CLIENT_TIMEOUT": "1"}, tls=client(pem)) as server,
        server.connect() as connection,
    ):
        connection.sendall(b"\x16\x03\x01")
        assert read_to_end(connection) == b""


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ssl-certfile absent.crt", "--ssl-certfile absent.crt: No such file"),
        ("--ssl-certfile server.key", "a certificate chain in PEM"),
        ("--ssl-certfile server.crt", "--ssl-keyfile must hold"),
        ("--ssl-certfile server.crt --ssl-keyfile client.key", "the certificate's own key"),
        ("--ssl-certfile server.crt --ssl-keyfile locked.key", "without a password"),
        ("--ssl-certfile server.crt --ssl-keyfile server.key --ssl-cert-reqs 2", "needs --ssl-ca-certs"),
        ("--ssl-certfile server.crt --ssl-keyfile server.key --ssl-ca-certs ca.key", "cannot use --ssl-ca-certs"),
        ("--ssl-certfile server.crt --ssl-keyfile server.key --ssl-ciphers ROT13", "cannot use --ssl-ciphers"),
        ("--ssl-keyfile server.key", "need --ssl-certfile"),
    ],
)
def test_bad_tls_settings(pem, monkeypatch, flags, message):
    monkeypatch.chdir(pem)
    assert message in failure_to_start(NO_MODEL, *flags.split())


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:  # Shorter than pytest's, as a socket's path must be.
        yield Path(folder) / "outrider.sock"


def test_a_unix_socket_replaces_a_stale_one_but_not_a_live_one(tiny, path):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    with Server(tiny, uds=path) as server:
        assert "is in use" in failure_to_start(NO_MODEL, "--uds", path)
        assert server.post("/v1/completions", {"prompt": "Hi", "stream": True}).text.endswith("data: [DONE]\n\n")
        with pytest.raises(ConnectionRefusedError):
            server.connect()
    assert not path.exists()


def test_bad_socket_paths(path):
    assert "longer than 107 bytes" in failure_to_start(NO_MODEL, "--uds", path.with_name("x" * 108))
    assert "No such file or directory; choose another path" in failure_to_start(NO_MODEL, "--uds", path / "below")
    assert NO_MODEL in failure_to_start(NO_MODEL, "--uds", path) and not path.exists()
    path.write_text("precious")
    assert "is not a socket" in failure_to_start(NO_MODEL, "--uds", path)
    assert path.read_text() == "precious"
