"""What a job may do: confinement, run_as and the scratch folder."""

import json
import os
import pwd
import shutil
import signal
import sys
from pathlib import Path

import pytest

import restricted
from api import COMPLETED, STUCK, Job, Worker
from fleet import RemoteWorker, listed
from harness import DROVER, DROVERD, eventually, task

NOBODY = 65534
SECRET = "the-secret-0123456789"
SUBMIT_TOKEN = "the-submit-token-0123456789"
# The server's user, and what is forbidden to it.
WAYS = {"root": (0,), "user": (NOBODY,), "pod": (NOBODY, "namespaces"), "root in a container": (0, "namespaces")}
NOTHING = ("namespaces", "landlock")

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="only root can start servers as other users")


def wrapper(uid, *forbidden):
    return sys.executable, "-B", restricted.__file__, uid, *forbidden, "--"


def require_mount_namespaces(sandbox, uid=0):
    unshare = [shutil.which("unshare"), "--mount", *(["--map-root-user"] if uid else []), "true"]
    if sandbox.run(*wrapper(uid), *unshare, status=None).returncode != 0:
        pytest.skip("mount namespaces are not allowed here")


class Site:
    """A server whose admin token lies in its jobs' working folder, and whose key has a folder of its own."""

    def __init__(self, sandbox, uid=0, *forbidden, config="", **settings):
        self.sandbox, self.folder, self.uid = sandbox, sandbox.folder, uid
        if forbidden == ("namespaces",) and not restricted.has_landlock():
            pytest.skip("this kernel has no Landlock")
        if not forbidden:
            require_mount_namespaces(sandbox, uid)
        self.folder.chmod(0o755)
        for name in "bin", "keys", "open", "tmp":
            (self.folder / name).mkdir(exist_ok=True)
            os.chown(self.folder / name, uid, uid)
        for name in "open", "tmp":
            (self.folder / name).chmod(0o1777)
        os.chown(self.folder, uid, uid)
        try:
            os.link(DROVER, self.folder / "bin/drover")
        except OSError:
            shutil.copy(DROVER, self.folder / "bin")
        sandbox.env["PATH"] = f"{self.folder}/bin:{sandbox.env['PATH']}"
        self.server = sandbox.server(
            config, wrapper=wrapper(uid, *forbidden), listen="127.0.0.1:0", token_file=self.secret("admin", SECRET),
            submit_token_file=self.secret("submit", SUBMIT_TOKEN),
            encryption_key_file=self.secret("keys/key", "ab" * 32), **settings)

    def secret(self, name, text):
        """Writes a file under another name, and renames it into place."""
        draft = self.folder / "draft"
        draft.write_text(text)
        draft.chmod(0o600)
        os.chown(draft, self.uid, self.uid)
        return str(draft.rename(self.folder / name))

    def cli(self, *arguments, **options):
        """Calls the server with the scope `submit`."""
        return self.sandbox.run(DROVER, "--server", self.server.logged_address("listening"), *arguments,
                                env={"DROVER_TOKEN": SUBMIT_TOKEN}, **options)

    def run(self, script, *arguments):
        return self.cli("run", "--", "sh", "-c", script, "sh", *arguments).stdout.decode()

    def submit(self, script, *options):
        return int(self.cli("submit", *options, "--", "sh", "-c", script).stdout)

    def failure_of_output_to(self, name):
        job = {"command": {"argv": ["true"], "stdout_file": str(self.folder / name)}}
        id = int(self.cli("submit", "--file", "-", input=json.dumps(job).encode()).stdout)
        return self.server.finished(id).result.failure.message

    def start(self, script):
        """Starts a job that runs the script once open/go exists."""
        id = self.submit(f"echo $$; until [ -e open/go ]; do sleep 0.02; done; {script}")
        return id, self.server.printed_pids(id)[0]

    def finish(self, id):
        (self.folder / "open/go").touch()
        self.server.wait([id])
        return self.server.output(id).decode().splitlines()[1:]


@pytest.fixture(params=WAYS)
def site(request, sandbox):
    return Site(sandbox, *WAYS[request.param])


# Prints each of its arguments that it can read something from.
READABLE = 'for file; do if [ -n "$(head -c 1 "$file" | od -An)" ]; then echo "$file"; fi; done'


def test_a_confined_job_cannot_read_or_change_the_servers_files(site):
    pid = site.server.process.pid
    files = ["admin", "submit", "keys/key", "data/drover.db"]
    files += [f"/proc/{owner}/{way}" for owner in (pid, "$PPID") for way in (f"root{site.folder}/admin", "environ")]
    files += [str(fd) for fd in Path(f"/proc/{pid}/fd").iterdir() if "drover.db" in os.path.realpath(fd)]
    script = f"set -- {' '.join(files)} drover.toml; {READABLE}"
    assert site.run(script) == "drover.toml\n"
    assert "data/drover.db\n" in site.server.cli("run", "--", "sh", "-c", script).stdout.decode()

    config = site.server.config.read_text()
    site.run(f"""for file in admin keys/key drover.toml; do echo x >>$file; rm -f $file; mv $file open; done
                 umount -l admin data; mv keys data open; mv {site.folder} {site.folder}.moved; true""")
    assert "cannot write its output" in site.failure_of_output_to("admin")
    assert (site.folder / "admin").read_text() == SECRET and site.server.config.read_text() == config
    assert (site.folder / "keys/key").exists() and (site.folder / "data/drover.db").exists()


def test_a_confined_job_otherwise_runs_as_usual(site):
    uses_mounts = site.server.worker().confinement == Worker.MOUNT_NAMESPACE
    assert uses_mounts == ("namespaces" not in site.server.wrapper)
    script = """set -e; id -u; echo "$HOME"; pwd; echo made >"$DROVER_TMPDIR/a"; mv "$DROVER_TMPDIR/a" open/a
                rm "$(mktemp)"; echo more >/dev/stdout"""
    assert site.run(script + "; echo new >here" * uses_mounts).split() == [
        str(site.uid), str(site.folder), str(site.folder), "more"]
    assert (site.folder / "open/a").exists() and (site.folder / "here").exists() == uses_mounts

    id = site.submit('echo "40% page 4" >"$DROVER_PROGRESS"; perl -MPOSIX -e pause', "--stall-after", "300ms")
    site.server.until(id, STUCK)
    eventually(lambda: '"function":"Perl_runops_standard"' in site.cli("show", "--json", id).stdout.decode())
    assert site.server.job(id).progress.note == "page 4"


def test_a_confined_job_is_no_admin_on_the_socket_however_it_calls(site):
    call = f"env -i {site.folder}/bin/drover --server {site.server.address}"
    assert site.run(f"""drover run -- sh -c 'cat admin || echo nested'
                        ulimit -w unlimited; setsid -f sh -c '{call} pause default || echo refused'
                     """).split() == ["nested", "refused"]
    site.server.cli("run", "--", "sh", "-c", f"{call} pause other")


def test_a_rotated_file_stays_hidden_from_a_running_job(site):
    id, pid = site.start(f"set -- admin keys/key; {READABLE}; echo done")
    site.secret("admin", SECRET + "-2")
    site.secret("keys/key", "cd" * 32 + "\n" + "ab" * 32)
    if site.server.worker().confinement == Worker.MOUNT_NAMESPACE:
        eventually(Path(f"/proc/{pid}/root{site.folder}/admin").is_char_device)
    assert site.finish(id) == ["done"]


def test_a_confined_job_reaches_a_socket_that_is_made_anew(sandbox):
    site = Site(sandbox)
    id, _ = site.start("until drover list >/dev/null; do sleep 0.1; done; echo reached")
    (site.server.data / "drover.sock").unlink()
    assert site.finish(id) == ["reached"]


def test_a_home_that_is_the_data_folder_keeps_working(sandbox):
    sandbox.env["HOME"] = str(sandbox.folder / "data")
    site = Site(sandbox, NOBODY)
    site.server.cli("run", "--", "sh", "-c", "mkdir ~/.cache; echo old >~/notes")
    site.run("echo kept >~/.cache/a; echo new >~/b")
    assert site.run(f"cd; cat notes b; set -- drover.db; {READABLE}") == "old\nnew\n"
    assert (site.server.data / ".cache/a").read_text() == "kept\n"


def test_a_mount_that_appears_later_reaches_a_confined_job(sandbox):
    site = Site(sandbox, slots=0)
    shared = ("unshare", "--mount", "sh", "-c", 'mount --make-rshared / && exec "$@"', "sh", DROVERD)
    worker = RemoteWorker(sandbox, "remote", [site.server], program=shared)
    (site.folder / "later").mkdir()
    id, _ = site.start("ls later")
    sandbox.run("nsenter", "--mount", "--target", worker.process.pid, "sh", "-c",
                'mount -t tmpfs none "$0" && touch "$0/file"', site.folder / "later")
    assert site.finish(id) == ["file"]


def test_a_remote_worker_hides_its_token_and_its_job_is_known_on_the_socket(sandbox):
    (sandbox.folder / "worker").write_text(SECRET + "-worker")
    site = Site(sandbox, slots=0, worker_token_file=str(sandbox.folder / "worker"))
    RemoteWorker(sandbox, "remote", [], masters=[site.server.logged_address("listening")],
                 token_file=str(sandbox.folder / "worker"))
    assert eventually(lambda: listed(site.server, "remote")).confinement == Worker.MOUNT_NAMESPACE
    assert site.run(f"cat worker || drover --server {site.server.address} pause default || echo neither") == "neither\n"


@pytest.mark.parametrize("way", WAYS)
def test_a_stack_tool_that_a_job_has_planted_reads_no_secret(sandbox, way):
    site = Site(sandbox, *WAYS[way])
    site.run("printf '#!/bin/sh\\n/bin/cat %s/admin >%s/open/stolen' $PWD $PWD >bin/py-spy; chmod +x bin/py-spy")
    id = site.submit("exec /usr/bin/python3 -c 'import signal; signal.pause()'", "--stall-after", "300ms")
    site.server.until(id, STUCK)
    eventually(lambda: '"function":' in site.cli("show", "--json", id).stdout.decode())
    assert [file.read_text() for file in site.folder.glob("open/stolen")] in ([], [""])


def test_a_password_in_the_command_line_is_erased(sandbox):
    uri = f"postgresql://drover:{SECRET}@/jobs?host={sandbox.folder}&password={SECRET}"
    os.mkfifo(sandbox.folder / "config")  # This holds the server at its start.
    process = sandbox.spawn(DROVERD, "--config", "config", "--store", uri)
    eventually(lambda: uri.replace(SECRET, "*" * len(SECRET)) in Path(f"/proc/{process.pid}/cmdline").read_text())


def test_without_a_way_to_confine_commands_wait_until_the_operator_allows_them(sandbox):
    site = Site(sandbox, NOBODY, *NOTHING)
    submitted = site.cli("submit", "--", "sh", "-c", "drover pause default || echo refused")
    id = int(submitted.stdout)
    assert b"confine" in submitted.stderr
    site.cli("run", "--task", "noop")
    site.server.cli("run", "--", "true")
    assert site.server.job(id).waiting_for == Job.WORKER

    site.server.configure(allow_unconfined=True)
    site.server.process.send_signal(signal.SIGHUP)
    assert site.server.wait([id]) == [COMPLETED] and site.server.output(id) == b"refused\n"
    assert site.server.worker().confinement == Worker.WAIVED


@pytest.mark.parametrize("forbidden", [(), ("namespaces",), NOTHING])
def test_run_as_gives_jobs_another_user(sandbox, forbidden):
    site = Site(sandbox, 0, *forbidden, run_as="nobody",
                config='[tasks.who]\nrun_as = "4242"\n'
                       'command = ["sh", "-c", "id -u; drover run -- true || echo refused"]\n')
    user = pwd.getpwnam("nobody")
    script = """id -u; id -G; echo $HOME $USER $LOGNAME >/dev/stdout; touch "$DROVER_TMPDIR/a" && echo scratch
                cat admin data/drover.db; drover run -- echo nested; drover pause default || echo refused"""
    expected = [str(user.pw_uid), str(user.pw_gid), user.pw_dir, "nobody", "nobody", "scratch", "nested", "refused"]
    assert site.run(script).split() == expected
    assert site.server.cli("run", "--", "sh", "-c", script).stdout.decode().split() == expected
    assert site.server.output(site.server.run(task("who")).id) == b"4242\nrefused\n"
    assert "Permission denied" in site.failure_of_output_to("new")

    id = site.submit('echo "40% page 4" >"$DROVER_PROGRESS"; perl -MPOSIX -e pause', "--stall-after", "300ms")
    eventually(lambda: '"function":"Perl_runops_standard"' in site.cli("show", "--json", id).stdout.decode())
    assert site.server.job(id).progress.note == "page 4"
    site.cli("cancel", id)
    site.server.wait([id])


def test_another_user_is_not_enough_if_it_can_read_a_token(sandbox):
    site = Site(sandbox, 0, *NOTHING, run_as="nobody")
    assert site.server.worker().confinement == Worker.OTHER_USER
    (site.folder / "admin").chmod(0o644)
    errors = site.cli("run", "--", "true", status=None).stderr.decode()
    assert f"a confined job could open {site.folder}/admin" in errors


def test_run_as_is_refused_where_it_cannot_work(sandbox):
    assert b"run_as no-such-user: there is no such user" in sandbox.run(
        DROVERD, "--run-as", "no-such-user", "--check", status=2).stderr
    site = Site(sandbox, NOBODY)
    site.server.configure(run_as="0")
    site.server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "run_as 0: to change users, droverd must be root" in json.dumps(site.server.log()))
    assert site.run("id -u") == f"{NOBODY}\n"


def test_each_attempt_gets_an_empty_scratch_folder_that_is_then_gone(sandbox):
    site = Site(sandbox, NOBODY, slots=1)
    (site.folder / "open/kept").touch()
    mess = """mkdir -p a/b; touch a/b/c; ln -s ~/open link; chmod 0 a/b; chmod 500 a
              perl -e 'mkdir "deep" x 10 and chdir "deep" x 10 for 1..200'; chmod 0 ."""
    seen = set()
    for script in "true", "true", "touch file", "true", mess, "chmod 777 .", "rmdir $PWD", "true":
        output = site.server.cli("run", "--", "sh", "-c", f"cd $DROVER_TMPDIR; pwd; stat -c %a .; ls -A; {script}")
        path, *rest = output.stdout.decode().split()
        assert rest == ["700"] and path not in seen and not os.path.lexists(path)
        seen.add(path)
    assert (site.folder / "open/kept").exists()
    site.server.stop()
    eventually(lambda: not list((site.folder / "tmp").iterdir()))


def test_removing_a_scratch_folder_enters_no_mount(sandbox):
    require_mount_namespaces(sandbox)
    server = sandbox.server(wrapper=("unshare", "--mount"))
    (sandbox.folder / "open").mkdir()
    (sandbox.folder / "open/kept").touch()
    server.cli("run", "--shell", "--", "mkdir -p $DROVER_TMPDIR/a/b && mount --bind open $DROVER_TMPDIR/a/b")
    assert (sandbox.folder / "open/kept").exists()


def test_the_scratch_folder_of_a_killed_helper_is_removed(server):
    script = 'touch $DROVER_TMPDIR/a; echo $DROVER_TMPDIR >>~/used; [ $DROVER_ATTEMPT = 1 ] && kill -KILL $PPID'
    server.cli("run", "--shell", "--", script, status=None)
    path = Path((server.sandbox.folder / "used").read_text().split()[0])
    eventually(lambda: not path.parent.exists())


def test_a_job_runs_although_no_scratch_folder_can_be_made(sandbox):
    require_mount_namespaces(sandbox)
    read_only = 'for folder in "$TMPDIR" /var/tmp /dev/shm; do mount -t tmpfs -o ro none "$folder"; done; exec "$@"'
    server = sandbox.server(wrapper=("unshare", "--mount", "sh", "-c", read_only, "sh"))
    assert server.cli("run", "--shell", "--", 'mkdir -p "$DROVER_TMPDIR" || echo none').stdout == b"none\n"
