"""The product's processes, for several threads that kill them and talk to them at once."""

import os
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

import httpx
import psutil

from chaos.checker import Violation
from tests.support.forked import Forked
from tests.support.product import PASSWORD
from tests.support.waiting import free_port

T = TypeVar("T")

PATIENCE_SECONDS = 150
CRASHED = 137
"""The status at a crash point. SIGKILL gives -9."""

abandoned = threading.Event()
"""Set at the first violation, so that nothing waits for a product that is broken."""

# Starting one process polls all the others, and only one thread can read a status.
_forking = threading.Lock()


class Abandoned(Exception):
    pass


class Unanswered(Exception):
    """The hub is away, or has refused."""


def rest(seconds: float) -> None:
    if abandoned.wait(seconds):
        raise Abandoned


def until(condition: Callable[[], T], what: str | Callable[[], str], pause: float = 0.05) -> T:
    """Returns the first truthy value. Other faults are under way, so no answer is as good as `False`."""
    trouble = ""
    for _ in range(int(PATIENCE_SECONDS / pause)):
        try:
            if value := condition():
                return value
        except (Unanswered, sqlite3.OperationalError) as error:
            trouble = f" The last trouble: {error}"
        rest(pause)
    raise Violation(f"stuck: waited in vain for {what() if callable(what) else what}.{trouble}")


class Member:
    def __init__(self, name: str, log_file: Path, arguments: list[object], environment: dict[str, str]) -> None:
        self.name, self.log_file = name, log_file
        self._arguments, self._environment = list(map(str, arguments)), environment
        self._process: Forked | None = None
        log_file.touch()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    @property
    def running(self) -> bool:
        with _forking:
            return self._process is not None and self._process.running

    def spawn(self, crash_at: str = "") -> None:
        environment = {key: value for key, value in os.environ.items() if not key.startswith("CDC_")}
        environment |= self._environment | {"CDC_CRASH_AT": crash_at}
        with _forking:
            self._process = Forked(self._arguments, environment, self.log_file)

    def start(self) -> None:
        starts = self.log.count("the agent is running")
        self.spawn()
        until(lambda: self.check_running() and self.log.count("the agent is running") > starts, f"{self.name} to start")

    def check_running(self) -> bool:
        if not self.running:
            raise Violation(f"ended: {self.name}, with status {self.status()}\n{self.log[-1500:]}")
        return True

    def status(self) -> int:
        """Once it has ended."""
        until(lambda: not self.running, f"{self.name} to end", 0.02)
        with _forking:
            return self._process.wait(0)

    def await_crash(self) -> None:
        if (status := self.status()) != CRASHED:
            raise Violation(f"ended: {self.name}, with status {status} and at no crash point\n{self.log[-1500:]}")

    def arm(self, crash_at: str) -> None:
        """A process learns of its crash point when it starts."""
        if self._process:
            self.check_running()
            self.kill()
        self.spawn(crash_at)

    def kill(self) -> None:
        with _forking:
            if self._process:
                self._process.kill()
                self._process.wait(60)

    def child(self, word: str) -> psutil.Process | None:
        """One that has this word in its command."""
        with suppress(psutil.Error):
            for each in psutil.Process(self.pid).children():
                with suppress(psutil.Error):  # One that has just ended must not hide the others.
                    if word in each.cmdline():
                        return each
        return None


class Hub(Member):
    def __init__(self, name: str, log_file: Path, data_dir: Path, environment: dict[str, str]) -> None:
        self.data_dir, self.port, self.mqtt_port = data_dir, free_port(), free_port()
        places = ["--data-dir", data_dir, "--http-port", self.port, "--mqtt-port", self.mqtt_port]
        settings = environment | {"CDC_ADMIN_PASSWORD": PASSWORD}
        super().__init__(name, log_file, ["hub", *places, "--end-with-input"], settings)
        self._http = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", timeout=90, trust_env=False, verify=False)
        self._token = None

    def start(self) -> None:
        self.spawn()
        until(lambda: self.check_running() and self._request("GET", "/healthz").is_success, f"{self.name} to start")

    def ask(self, action: str, **params: object) -> dict[str, Any]:
        """One attempt, which may have taken effect even if it raises."""
        try:
            sign_in = {"username": "admin", "password": PASSWORD}
            self._token = token = self._token or self._post("createSession", sign_in, None)["authToken"]
            return self._post(action, params, token)["result"]
        except Unanswered:
            self._token = None
            raise

    def call(self, action: str, **params: object) -> dict[str, Any]:
        """For an action that can be repeated."""
        return until(lambda: [self.ask(action, **params)], f"an answer to {action} {params}", 0.25)[0]

    def sql(self, query: str, *parameters: object) -> list[Any]:
        with closing(sqlite3.connect(f"file:{self.data_dir / 'hub.db'}?mode=ro", uri=True, timeout=10)) as store:
            return store.execute(query, parameters).fetchall()

    def _post(self, action: str, params: object, token: str | None) -> dict[str, Any]:
        response = self._request("POST", "/api", json={"action": action, "params": params, "authToken": token})
        if not response.is_success:
            raise Unanswered(f"HTTP {response.status_code}")
        if (reply := response.json())["errorCode"]:
            raise Unanswered(reply["errorMessage"])
        return reply

    def _request(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            return self._http.request(method, path, **options)
        except httpx.TransportError as error:
            raise Unanswered(repr(error)) from None
