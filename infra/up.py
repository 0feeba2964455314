"""`make up`: runs Airflow and MLflow's UI on loopback, until Ctrl-C.

`airflow standalone` would open log servers on every interface, and leave its child processes running.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import NoReturn

import psutil
import pyarrow.csv

from nightshelf.datasets.shop import generate_shop
from nightshelf.registry import local_store
from nightshelf.schemas.errors import NightshelfError
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.settings_file import DEFAULT_FILE, load_settings, validate_model_configs
from nightshelf.storage.workspace import Workspace

_HOST = "127.0.0.1"
_AIRFLOW_COMMAND = (sys.executable, "-m", "airflow")
_START_TIMEOUT_SECONDS = 180
_STOP_TIMEOUT_SECONDS = 15
_POLL_INTERVAL_SECONDS = 0.5
_TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _find_or_create_config(airflow_home: Path) -> Path:
    """Return the path of the user's settings file or, if there is none, of one for a generated event log."""
    if configured_path := os.environ.get("NIGHTSHELF_CONFIG"):
        return Path(configured_path).absolute()
    if DEFAULT_FILE.exists():
        return DEFAULT_FILE.absolute()
    pyarrow.csv.write_csv(generate_shop(Settings().get_today()), str(airflow_home / "demo-events.csv"))
    (airflow_home / DEFAULT_FILE).write_text('events = "demo-events.csv"\n')
    return airflow_home / DEFAULT_FILE


def _is_port_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def _choose_ports() -> dict[str, int]:
    """Return the port of each web service to start. MLflow is omitted if a tracking server is configured."""
    ports = {"Airflow": int(os.environ.get("AIRFLOW_PORT", "8080"))}
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        ports["MLflow"] = int(os.environ.get("MLFLOW_PORT", "5000"))
    for service, port in ports.items():
        if _is_port_open(port):
            raise NightshelfError(f"Port {port} is in use. Choose another with {service.upper()}_PORT.")
    return ports


def _configure_environment(airflow_home: Path, config_path: Path, airflow_port: int) -> None:
    defaults = {
        "AIRFLOW_HOME": str(airflow_home),
        "AIRFLOW__API__BASE_URL": f"http://{_HOST}:{airflow_port}",
        "AIRFLOW__CORE__DAGS_FOLDER": str(Path(str(files("nightshelf.dags"))).resolve()),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__PARALLELISM": "4",
        "NIGHTSHELF_GPU_POOL": "gpu",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "1",
        "SCARF_ANALYTICS": "false",
    }
    for variable, value in defaults.items():
        os.environ.setdefault(variable, value)
    os.environ["NIGHTSHELF_CONFIG"] = str(config_path)


def _create_mlflow_store(settings: Settings) -> str:
    """Create or migrate the workspace's local store, and return its URI."""
    workspace = Workspace.open(settings.workspace)
    if workspace.root.on_s3:
        raise NightshelfError("A workspace on S3 needs MLFLOW_TRACKING_URI.")
    workspace.create()
    with workspace.lock():
        local_store.create_database(workspace)
    return local_store.get_tracking_uri(workspace)


def _start_process(name: str, command: list[str], airflow_home: Path) -> subprocess.Popen[bytes]:
    """Start `command` with its output appended to the file `name`.log."""
    with (airflow_home / f"{name}.log").open("ab") as log:
        return subprocess.Popen(command, stdout=log, stderr=log, cwd=airflow_home, start_new_session=True)


def _initialize_airflow(airflow_home: Path) -> None:
    create_pool = ["pools", "set", os.environ["NIGHTSHELF_GPU_POOL"], "1", "Tasks that take a GPU"]
    for arguments in (["db", "migrate"], create_pool):
        if _start_process("setup", [*_AIRFLOW_COMMAND, *arguments], airflow_home).wait() != 0:
            raise NightshelfError(f"Airflow's database couldn't be initialized. See {airflow_home / 'setup.log'}.")


def _check_services(services: dict[str, subprocess.Popen[bytes]], airflow_home: Path) -> None:
    for name, process in services.items():
        if process.poll() is not None:
            raise NightshelfError(f"The {name} has exited. See {airflow_home / name}.log.")


def _wait_until_ready(services: dict[str, subprocess.Popen[bytes]], ports: list[int], airflow_home: Path) -> None:
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while not all(map(_is_port_open, ports)):
        _check_services(services, airflow_home)
        if time.monotonic() > deadline:
            raise NightshelfError(
                f"The services didn't start in {_START_TIMEOUT_SECONDS} s. See the logs in {airflow_home}."
            )
        time.sleep(_POLL_INTERVAL_SECONDS)


def _run_services(airflow_home: Path) -> NoReturn:
    """Start the services, and raise `NightshelfError` when one of them exits."""
    config_path = _find_or_create_config(airflow_home)
    settings = validate_model_configs(load_settings(config_path))
    ports = _choose_ports()
    _configure_environment(airflow_home, config_path, ports["Airflow"])
    commands = {
        "api-server": [*_AIRFLOW_COMMAND, "api-server", "--host", _HOST, "--port", str(ports["Airflow"])],
        "scheduler": [*_AIRFLOW_COMMAND, "scheduler", "--skip-serve-logs"],
        "dag-processor": [*_AIRFLOW_COMMAND, "dag-processor"],
    }
    if "MLflow" in ports:
        options = [f"--host={_HOST}", f"--port={ports['MLflow']}", "--workers=1"]
        options.append(f"--backend-store-uri={_create_mlflow_store(settings)}")
        commands["mlflow"] = [sys.executable, "-m", "mlflow", "server", *options]

    print(f"Starting, with the settings in {config_path}. Logs are in {airflow_home}.", flush=True)
    _initialize_airflow(airflow_home)
    services = {name: _start_process(name, command, airflow_home) for name, command in commands.items()}
    _wait_until_ready(services, list(ports.values()), airflow_home)
    print("".join(f"{name:8} http://{_HOST}:{port}\n" for name, port in ports.items()))
    print(f"Airflow's password for admin is in {airflow_home / 'simple_auth_manager_passwords.json.generated'}.")
    print(f"Unpause {settings.name}_nightly there to run it. Ctrl-C stops everything.", flush=True)
    while True:
        _check_services(services, airflow_home)
        time.sleep(_POLL_INTERVAL_SECONDS)


def _stop_descendants() -> None:
    """Signal each process: Airflow's tasks have their own sessions, so signaling process groups would miss them."""
    processes = psutil.Process().children(recursive=True)
    for send_signal in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                send_signal(process)
        _, processes = psutil.wait_procs(processes, _STOP_TIMEOUT_SECONDS)


def main() -> None:
    airflow_home = Path(os.environ.get("AIRFLOW_HOME", ".services")).absolute()
    airflow_home.mkdir(mode=0o700, parents=True, exist_ok=True)
    for signal_number in _TERMINATION_SIGNALS:
        signal.signal(signal_number, signal.default_int_handler)
    try:
        _run_services(airflow_home)
    except KeyboardInterrupt:
        print("Stopping.", flush=True)
    except NightshelfError as error:
        sys.exit(str(error))
    finally:
        for signal_number in _TERMINATION_SIGNALS:
            signal.signal(signal_number, signal.SIG_IGN)
        _stop_descendants()


if __name__ == "__main__":
    main()
