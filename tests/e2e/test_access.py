"""Who gets in over TCP: tokens, their scopes, TLS and client certificates."""

import os
import socket
import ssl
import stat

import grpc

from api import COMPLETED, WorkManagerStub, health, health_grpc, messages, wire
from fleet import RemoteWorker, certify, listed, master
from harness import DROVER, DROVERD, PATIENCE, command, connect, eventually, refused, task

READING = {"WaitForAll", "WaitForAny", "Watch", "GetJob", "BatchGetJobs", "ListJobs", "ReadOutput", "ExplainJob",
           "ListWorkers", "ListQueues", "ListResources", "ListFeeds", "Attach", "UpdateAttachment",
           "GetServerStatus"}
METHODS = [method for file in (messages, wire) for service in file.DESCRIPTOR.services_by_name.values()
           for method in service.methods]
ALLOWED = {"read": READING, "submit": READING | {"Schedule", "Cancel", "Reschedule"}, "worker": {"Connect"},
           "admin": {method.name for method in METHODS}}


def verdict(channel, method, authorization):
    """Makes the call with one empty message, which every kind of RPC can be given. Restart would obey that."""
    request = messages.RestartRequest(worker="nobody").SerializeToString() if method.name == "Restart" else b""
    call = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")(
        iter([request]), metadata=[("authorization", authorization)] if authorization else [], timeout=PATIENCE)
    try:
        next(call, None)
    except grpc.RpcError as error:
        assert error.code().name not in ("UNIMPLEMENTED", "UNAVAILABLE", "DEADLINE_EXCEEDED"), method.name
        if error.code().name in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
            return error.code().name
    call.cancel()
    return "admitted"


def replace(path, text):
    path.with_suffix(".new").write_bytes(text.encode())
    os.replace(path.with_suffix(".new"), path)
    return str(path)


def test_every_rpc_needs_a_token_of_the_right_scope(sandbox):
    tokens = {scope: f"the-{scope}-token-0123456789" for scope in ALLOWED}
    files = {"token_file" if scope == "admin" else f"{scope}_token_file": replace(sandbox.folder / scope, token)
             for scope, token in tokens.items()}
    server = sandbox.server(listen="127.0.0.1:0", log_level="debug", **files)
    with connect(server.logged_address("listening")) as channel:
        for method in METHODS:
            admin = tokens["admin"]
            for wrong in None, "Bearer", admin, f"Bearer {admin[:-1]}", f"Bearer {admin}x":
                assert verdict(channel, method, wrong) == "UNAUTHENTICATED", (method.name, wrong)
            for scope, token in tokens.items():
                expected = "admitted" if method.name in ALLOWED[scope] else "PERMISSION_DENIED"
                assert verdict(channel, method, f"Bearer {token}") == expected, (method.name, scope)
        reply = health_grpc.HealthStub(channel).Check(health.HealthCheckRequest(), timeout=PATIENCE)
        assert reply.status == reply.SERVING
    assert "0123456789" not in server.process.err.read_text()


def test_a_job_has_its_submitters_rights_on_the_socket(sandbox):
    submit = replace(sandbox.folder / "submit", "the-submit-token-0123456789")
    server = sandbox.server(listen="127.0.0.1:0", submit_token_file=submit)
    admin = server.data / "token"

    def run_with(token, *argv, flags=(), status):
        return sandbox.run(DROVER, "--server", server.logged_address("listening"), "--token-file", token,
                           "run", *flags, "--", *argv, status=status)

    run_with(admin, DROVER, "pause", "idle", status=0)
    for order in ("resume", "idle"), ("backup", sandbox.folder / "copy"), ("restart",):
        assert b"confined job" in run_with(submit, DROVER, *order, status=77).stderr
    # Neither an empty environment nor a job of its own gets it more.
    run_with(submit, "env", "-i", DROVER, "--server", server.address, "resume", "idle", status=77)
    run_with(submit, DROVER, "run", "--", DROVER, "resume", "idle", status=77)
    assert [job.spec.confined for job in server.jobs()] == [False] + [True] * 6
    # Nor does running an admin's job again, which is confined from then on.
    run_with(submit, DROVER, "reschedule", 1, status=0)
    again = server.finished(1)
    assert again.spec.confined and again.result.exit_code == 77
    run_with(submit, DROVER, "resume", "idle", flags=("--env", f"DROVER_TOKEN={admin.read_text().strip()}"), status=0)


def test_the_first_start_makes_a_private_token_that_lasts(sandbox):
    server = sandbox.server(listen="127.0.0.1:0")
    token = (server.data / "token").read_text().strip()
    assert len(token) >= 32 and stat.S_IMODE((server.data / "token").stat().st_mode) == 0o600
    server.kill_and_restart()
    with connect(server.logged_address("listening")) as channel:
        request = messages.ScheduleRequest(jobs=[task("noop")])
        assert WorkManagerStub(channel).Schedule(request, metadata=[("authorization", f"Bearer {token}")]).job_ids


def test_tokens_are_rotated_and_revoked_without_a_restart(sandbox):
    old, new, file = "old-token-0123456789", "new-token-0123456789", sandbox.folder / "tokens"
    server = sandbox.server(listen="127.0.0.1:0", token_file=replace(file, old))
    with connect(server.logged_address("listening")) as channel:
        def admitted():
            return [token for token in (old, new) if verdict(channel, METHODS[0], f"Bearer {token}") == "admitted"]
        assert admitted() == [old]
        replace(file, f"\ufeff# Saved on Windows\r\n{new}\r\n\r\n{old}\r\n")
        eventually(lambda: admitted() == [old, new])
        replace(file, new)
        eventually(lambda: admitted() == [new])


def test_a_short_fault_of_a_token_file_ends_no_stream_and_a_long_one_does(sandbox):
    token, file = "the-token-0123456789", sandbox.folder / "tokens"
    server = sandbox.server(listen="127.0.0.1:0", token_file=replace(file, token))
    with connect(server.logged_address("listening")) as channel:
        watch = WorkManagerStub(channel).Watch(
            messages.WatchRequest(), metadata=[("authorization", f"Bearer {token}")], timeout=PATIENCE)
        next(watch)
        file.unlink()
        eventually(lambda: "cannot read" in server.process.err.read_text())
        assert verdict(channel, METHODS[0], f"Bearer {token}") == "admitted"
        replace(file, f"{token}\nanother-{token}")
        eventually(lambda: verdict(channel, METHODS[0], f"Bearer another-{token}") == "admitted")
        id = server.submit(task("noop"))
        assert next(event for response in watch for event in response.events).job_id == id

        replace(file, f"{token}\ntoo-short")
        with refused("UNAUTHENTICATED", "revoked"):
            list(watch)
        assert verdict(channel, METHODS[0], f"Bearer {token}") == "UNAUTHENTICATED"
    eventually(lambda: "admits nobody" in server.process.err.read_text())
    assert f"{file}:2" in server.process.err.read_text() and "too-short" not in server.process.err.read_text()


def test_no_job_sees_a_token(sandbox):
    server = master(sandbox, listen="127.0.0.1:0")
    token = (server.data / "token").read_text().strip()
    sandbox.env["DROVER_TOKEN"] = token
    worker = RemoteWorker(sandbox, "w", [server], masters=[server.logged_address("listening")])
    seen = server.cli("run", "--", "env").stdout.decode()
    assert "DROVER_JOB_ID" in seen and token not in seen + worker.process.err.read_text()


def test_a_worker_with_the_wrong_token_says_so_and_gets_in_when_it_is_mended(sandbox):
    server = master(sandbox, listen="127.0.0.1:0")
    file = sandbox.folder / "token"
    worker = RemoteWorker(sandbox, "w", [], masters=[server.logged_address("listening")],
                          token_file=replace(file, "wrong-token-0123456789"))
    eventually(lambda: worker.has_logged("the token is wrong"))
    assert worker.http("/readyz")[0] == 503
    replace(file, (server.data / "token").read_text())
    eventually(lambda: listed(server, "w") and worker.http("/readyz")[0] == 200)


def test_tls_serves_clients_and_workers_and_renews_its_certificate(sandbox):
    certify(sandbox, "ca"), certify(sandbox, "stranger")
    server = master(sandbox, listen="127.0.0.1:0", **certify(sandbox, "server", "ca", "drover.test"))
    address, token = server.logged_address("listening"), str(server.data / "token")

    def cli(*flags, status):
        return sandbox.run(DROVER, "--server", address, *flags, "list", status=status).stderr.decode()

    trusting = "--tls-ca", "ca.pem", "--tls-server-name", "drover.test"
    cli(*trusting, "--token-file", token, status=0)
    cli(*trusting, status=77)
    cli("--token-file", token, status=69)
    assert "is not in peer certificate" in cli("--tls-ca", "ca.pem", "--token-file", token, status=69)
    assert "handshake" in cli("--tls-ca", "stranger.pem", *trusting[2:], "--token-file", token, status=69).lower()
    sandbox.run(DROVER, "list", env={"DROVER_SERVER": address, "DROVER_TOKEN_FILE": token, "DROVER_TLS_CA": "ca.pem",
                                     "DROVER_TLS_SERVER_NAME": "drover.test"})
    for word, uses_tls in ("1", True), ("True", True), ("required", True), ("0", False), ("False", False):
        said = sandbox.run(DROVER, "--server", address, "list", env={"DROVER_TLS": word}, status=69).stderr
        assert (b"handshake" in said.lower()) == uses_tls, said
    RemoteWorker(sandbox, "w", [server], masters=[address], token_file=token, tls_ca="ca.pem",
                 tls_server_name="drover.test")

    def subject():
        context = ssl.create_default_context(cafile=sandbox.folder / "ca.pem")
        context.set_alpn_protocols(["h2"])
        with socket.create_connection(tuple(address.split(":")), PATIENCE) as plain:
            with context.wrap_socket(plain, server_hostname="drover.test") as secure:
                return secure.getpeercert()["subject"][0][0][1]

    assert subject() == "server"
    (sandbox.folder / "server.pem").write_text("")
    eventually(lambda: "keeping the old ones" in server.process.err.read_text())
    assert subject() == "server"
    for key, path in certify(sandbox, "renewed", "ca", "drover.test").items():
        os.replace(path, server.settings[key])
    eventually(lambda: subject() == "renewed")
    assert server.run(command("true")).state == COMPLETED


def test_mutual_tls_admits_only_the_authoritys_certificates_to_their_scope(sandbox):
    certify(sandbox, "ca"), certify(sandbox, "stranger"), certify(sandbox, "forged", "stranger")
    server = master(sandbox, listen="127.0.0.1:0", tls_client_ca="ca.pem", tls_client_scope="worker",
                    **certify(sandbox, "server", "ca"))
    address = server.logged_address("listening")
    RemoteWorker(sandbox, "w", [server], masters=[address], tls_ca="ca.pem", tls_server_name="localhost",
                 **certify(sandbox, "client", "ca"))
    assert server.run(command("true")).state == COMPLETED

    token = "--token-file", server.data / "token"
    for name, flags, status in ("client", (), 77), ("client", token, 0), ("forged", token, 69), (None, token, 69):
        own = ("--tls-cert", f"{name}.pem", "--tls-key", f"{name}.key") if name else ()
        sandbox.run(DROVER, "--server", address, "--tls-ca", "ca.pem", "--tls-server-name", "localhost", *own, *flags,
                    "list", status=status)


def test_a_client_certificate_alone_allows_nothing_by_default(sandbox):
    certify(sandbox, "ca"), certify(sandbox, "client", "ca")
    server = master(sandbox, listen="127.0.0.1:0", tls_client_ca="ca.pem", **certify(sandbox, "server", "ca"))
    port = server.logged_address("listening").split(":")[1]
    cli = DROVER, "--server", f"localhost:{port}", "--tls-ca", "ca.pem", "--tls-cert", "client.pem", "--tls-key", "client.key"
    assert b"tls_client_scope" in sandbox.run(*cli, "list", status=77).stderr
    sandbox.run(*cli, "--token-file", server.data / "token", "list")


def test_openssls_variables_name_the_authorities_to_trust(sandbox):
    certify(sandbox, "ca"), certify(sandbox, "stranger")
    server = master(sandbox, listen="127.0.0.1:0", **certify(sandbox, "server", "ca"))
    port = server.logged_address("listening").split(":")[1]
    cli = DROVER, "--server", f"localhost:{port}", "--tls", "--token-file", server.data / "token", "list"
    sandbox.run("sh", "-c", "mkdir trusted && cp ca.pem trusted && openssl rehash trusted")
    for env, status in [({}, 69), ({"SSL_CERT_FILE": "ca.pem"}, 0), ({"SSL_CERT_FILE": "stranger.pem"}, 69),
                        ({"SSL_CERT_FILE": "stranger.pem", "SSL_CERT_DIR": "gone:trusted"}, 0),
                        ({"SSL_CERT_FILE": "ca.pem", "DROVER_TLS_CA": "stranger.pem"}, 69)]:
        sandbox.run(*cli, env=env, status=status)
    assert b"SSL_CERT_FILE: cannot read gone.pem" in sandbox.run(*cli, env={"SSL_CERT_FILE": "gone.pem"}, status=None).stderr


def test_bad_tls_files_are_named_at_the_start(sandbox):
    certify(sandbox, "a"), certify(sandbox, "b")
    for flags, phrase in [(["--tls-cert", "a.pem"], "--tls-key"),
                          (["--tls-client-ca", "a.pem"], "needs --tls-cert"),
                          (["--tls-cert", "gone.pem", "--tls-key", "a.key"], "gone.pem: No such file"),
                          (["--tls-cert", "a.key", "--tls-key", "a.key"], "a.key holds no usable PEM certificate"),
                          (["--tls-cert", "a.pem", "--tls-key", "b.key"], "b.key is not the unencrypted PEM key")]:
        refusal = sandbox.run(DROVERD, "--listen", "127.0.0.1:0", *flags, status=None)
        assert refusal.returncode in (1, 2) and phrase in refusal.stderr.decode()
