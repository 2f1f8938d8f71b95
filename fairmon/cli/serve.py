"""`fairmon serve`, and the local Prefect server that it and the demo use."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

from typer import Argument

from fairmon.cli import display
from fairmon.errors import FairmonError

_USUAL_PORT = 4200
_START_SECONDS = 180


def serve(
    configs: Annotated[list[Path], Argument(metavar="CONFIG...", help="One YAML file for each monitor.")],
) -> None:
    """Run monitors on their schedules, as Prefect deployments, until stopped.

    Uses the Prefect server in PREFECT_API_URL or the active profile. Without one it starts a local one.
    """
    from fairmon import flows, notify
    from fairmon.config_file import load_config
    from fairmon.redact import redact, remember_url

    monitors = {path: load_config(path) for path in configs}
    if len({config.name for config in monitors.values()}) < len(monitors):
        raise FairmonError("Two of the configs have the same name. Give each monitor its own.")
    for config in monitors.values():
        notify.check_channels(config)
    deployments = [flows.deployment(path, config) for path, config in monitors.items()]

    def run(url: str) -> None:
        for config in monitors.values():
            display.say(
                f"{config.name} runs on the schedule '{config.cron}' ({config.spec.calendar.timezone})."
            )
        display.say(f"Prefect is at {redact(url).removesuffix('/api')}. Stop with Ctrl-C.")
        with flows.using_server(url), suppress(KeyboardInterrupt):
            flows.serve(deployments)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if url := flows.team_server():
        remember_url(url)
        flows.require_server()
        run(url)
    else:
        with local_prefect(monitors[configs[0]].state_dir / "prefect") as ready:
            run(ready())


@contextmanager
def local_prefect(home: Path, *arguments: str) -> Iterator[Callable[[], str]]:
    """Starts a server on loopback, and stops it at the end. The function waits for it and gives its API's address."""
    from fairmon.notify import beat

    home.mkdir(parents=True, exist_ok=True)
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", _USUAL_PORT))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}/api", home / "server.log"
    command = [
        sys.executable,
        "-m",
        "prefect",
        "server",
        "start",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        *arguments,
    ]
    environment = os.environ | {"PREFECT_HOME": str(home.resolve()), "PREFECT_API_URL": url}

    def ready() -> str:
        deadline = time.monotonic() + _START_SECONDS
        while beat(f"{url}/health"):
            if server.poll() is not None or time.monotonic() > deadline:
                raise FairmonError(f"The local Prefect server did not start. Its log is {log}.")
            time.sleep(0.2)
        return url

    with log.open("wb") as output:
        # In a session of its own it outlives Ctrl-C, so that the schedules can still be paused.
        server = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield ready
    finally:
        server.terminate()
        try:
            server.wait(15)
        except subprocess.TimeoutExpired:
            server.kill()
