"""Real database servers, each in a temporary folder of its own.

    with PostgreSQL(max_connections=20) as server, server.database() as url:
        server.stop()
        server.start()
        with server.frozen():
            ...

Every method blocks; beside an in-process service, call it through `asyncio.to_thread`.
Both servers run in an odd time zone, so that every test would notice a dependence on it.
"""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from sqlalchemy import make_url

from tests.support.ports import free_port
from tests.support.programs import need
from tests.support.sql import execute_blocking
from tests.support.waiting import eventually


class Host:
    """A running server whose `url` may create databases."""

    def __init__(self, url):
        self.url = url

    @contextmanager
    def database(self, template=None):
        """The URL of a new database, which is dropped afterwards. It is empty, or a copy of the one at `template`."""
        name = f"leasebus_test_{secrets.token_hex(6)}"
        url = make_url(self.url).set(database=name)
        execute_blocking(self.url, *(_copying(template, name) if template else [f"CREATE DATABASE {name}"]))
        try:
            yield url.render_as_string(hide_password=False)
        finally:
            force = " WITH (FORCE)" if url.drivername.startswith("postgres") else ""
            execute_blocking(self.url, f"DROP DATABASE {name}{force}")


def _copying(template, name):
    source = make_url(template).database
    if template.startswith("postgres"):
        return [f"CREATE DATABASE {name} TEMPLATE {source}"]
    creates = [f"CREATE TABLE {name}.{table} LIKE {source}.{table}" for table in _tables(template)]
    inserts = [f"INSERT INTO {name}.{table} SELECT * FROM {source}.{table}" for table in _tables(template)]
    return [f"CREATE DATABASE {name}", *creates, *inserts]


@cache
def _tables(url):
    return [table for (table,) in execute_blocking(url, "SHOW TABLES")]


class Server(Host):
    """A server that the test owns. `settings` are the server's own, and apply from the next start."""

    url_template: str
    stop_signal: signal.Signals
    crash_signal: signal.Signals
    defaults: dict

    def __init__(self, **settings):
        self.port = free_port()
        super().__init__(self.url_template.format(port=self.port))
        self.settings = self.defaults | settings
        self.process = None

    def install_command(self):
        raise NotImplementedError

    def start_command(self):
        raise NotImplementedError

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="leasebus-test-"))
        self.data = self.folder / "data"
        self.log = self.folder / "log"
        try:
            self.own(self.folder)
            assert self._spawn(self.install_command()).wait() == 0, self.log.read_text()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self, **settings):
        self.settings |= settings
        self.process = self._spawn(self.start_command())
        eventually(self._answers, timeout=60)

    def stop(self):
        """Shut down cleanly, closing every connection."""
        self._end(self.stop_signal)

    def crash(self):
        """End at once. The next start recovers from the log."""
        self._end(self.crash_signal)

    def restart(self, **settings):
        self.stop()
        self.start(**settings)

    @contextmanager
    def frozen(self):
        """Connections stay open and nothing answers, as when a network drops packets."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            self._signal_children(signal.SIGSTOP)
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)
            self._signal_children(signal.SIGCONT)

    def own(self, path):
        """Give the server a file, such as a TLS key."""
        if account := _account():
            shutil.chown(path, account["user"], account["group"])

    def _spawn(self, command):
        with self.log.open("a") as log:
            return subprocess.Popen(
                command, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **_account()
            )

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(Exception):  # each driver has its own ways to say "not yet"
            return execute_blocking(self.url, "SELECT 1")
        return False

    def _end(self, number):
        if self.process:
            self.process.send_signal(number)
            self.process.wait(60)
            self.process = None

    def _signal_children(self, number):
        # PostgreSQL's backends each leave the process group, so they are found by their parent.
        children = subprocess.run([need("pgrep"), "-P", str(self.process.pid)], capture_output=True)
        for child in children.stdout.split():
            with suppress(ProcessLookupError):
                os.kill(int(child), number)


def _account():
    """Who runs a server, as arguments to Popen: neither database will run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class PostgreSQL(Server):
    url_template = "postgresql://postgres@127.0.0.1:{port}/postgres"
    stop_signal = signal.SIGINT
    crash_signal = signal.SIGQUIT
    defaults = {  # noqa: RUF012
        "listen_addresses": "127.0.0.1",
        "unix_socket_directories": "",
        "timezone": "Pacific/Chatham",
        "fsync": "off",  # commits still survive a crash of the server, though not of the machine
        "shared_buffers": "32MB",
        "max_connections": 200,
    }

    @staticmethod
    def program(name):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        return need(name, *debian)

    def install_command(self):
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        return [self.program("initdb"), *options, self.data]

    def start_command(self):
        options = [f"--{name}={value}" for name, value in self.settings.items()]
        return [self.program("postgres"), "-D", self.data, "-p", str(self.port), *options]


class MariaDB(Server):
    url_template = "mysql://root@127.0.0.1:{port}/mysql"
    stop_signal = signal.SIGTERM
    crash_signal = signal.SIGKILL
    defaults = {  # noqa: RUF012
        "bind_address": "127.0.0.1",
        "default_time_zone": "+12:45",
        "innodb_flush_method": "nosync",  # as PostgreSQL's fsync=off
        "innodb_file_per_table": "off",
        "innodb_log_file_size": "32M",
        "max_connections": 200,
    }

    def install_command(self):
        options = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        return [need("mariadb-install-db"), *self._options(), *options]

    def start_command(self):
        return [need("mariadbd"), *self._options(), f"--port={self.port}", f"--socket={self.folder}/socket"]

    def _options(self):
        options = [f"--{name}={value}" for name, value in self.settings.items()]
        return ["--no-defaults", f"--datadir={self.data}", f"--tmpdir={self.folder}", *options]
