"""A Ray cluster on this machine, which runs deploy/ray_serve.yaml. It starts only where there is no way out."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import yaml
from interop.isolated import is_isolated

CONFIG = Path(__file__).parents[2] / "deploy/ray_serve.yaml"
PATIENCE_SECONDS = 300
FIRST_REPLICA_PORT = 30_000
# `serve run` cannot be given these, but it uses a cluster that its process has already started.
SERVE_RUN = """
import ray, ray.serve.scripts, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
ray.init(address="local", _node_ip_address="127.0.0.1", include_dashboard=False, num_cpus=4, num_gpus=0,
         object_store_memory=100 << 20, namespace="serve")
ray.serve.scripts.cli(["run", sys.argv[1]])
"""


class Cluster:
    url = "http://127.0.0.1:8000"

    def __init__(self, driver, log):
        self.driver, self._log = driver, log

    def processes(self):
        return psutil.Process(self.driver.pid).children(recursive=True) if self.driver.poll() is None else []

    def replicas(self):
        """The process of each that is serving, by its own URL."""
        found = {}
        for process in self.processes():
            with suppress(psutil.Error):
                if "ServeReplica" in " ".join(process.cmdline()):
                    ports = [each.laddr.port for each in process.net_connections() if each.status == "LISTEN"]
                    found |= {
                        f"http://127.0.0.1:{port}": process for port in ports if 0 <= port - FIRST_REPLICA_PORT < 99
                    }
        return found

    def wait_for(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert self.driver.poll() is None and time.monotonic() < deadline, self._log.read_text()[-5000:]
            time.sleep(0.25)

    def is_up(self):
        with suppress(httpx.HTTPError):
            return httpx.get(f"{self.url}/health").is_success


@contextmanager
def ray_cluster(args, autoscaling, environment=()):
    assert is_isolated(), "Ray reaches outward, so run this through tests/interop/isolated.py"
    config = yaml.safe_load(CONFIG.read_text())
    [application] = config["applications"]
    application["args"] |= args
    application["deployments"][0]["ray_actor_options"] = {"num_cpus": 1}
    application["deployments"][0]["autoscaling_config"] |= autoscaling
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        home = Path(folder)
        (home / "ray_bootstrap_config.yaml").write_text(
            "provider: {type: local}"
        )  # or it asks cloud metadata addresses
        (home / "serve.yaml").write_text(yaml.safe_dump(config))
        local = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0", "HOME": folder}
        command, log = [sys.executable, "-c", SERVE_RUN, home / "serve.yaml"], home / "log"
        patient = {"RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60", "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "60"}
        environment = os.environ | local | patient | {"RAY_TMPDIR": folder} | dict(environment)
        with (
            log.open("w") as output,
            subprocess.Popen(command, env=environment, stdout=output, stderr=output) as driver,
        ):
            cluster = Cluster(driver, log)
            try:
                cluster.wait_for(lambda: cluster.replicas() and cluster.is_up())
                yield cluster
            finally:
                for process in [driver, *cluster.processes()]:  # a polite shutdown takes over 30 s
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
