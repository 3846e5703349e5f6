import secrets
import tempfile
from pathlib import Path

import pytest

from rtvoice.fleet.cluster import without_dashboard  # before Ray, whose switches it sets
from tests.support.listeners import make_certificate


@pytest.fixture(scope="module")
def ray_folder():
    """Short, for the sake of Ray's sockets."""
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as env,
    ):
        env.setenv("RAY_TMPDIR", folder)
        yield Path(folder)


@pytest.fixture(scope="session")
def ray_tls_variables(tmp_path_factory):
    """For a cluster on loopback, with the self-signed certificate as its own CA."""
    certificate, key = make_certificate(tmp_path_factory.mktemp("tls")).values()
    files = {"RAY_TLS_SERVER_CERT": certificate, "RAY_TLS_SERVER_KEY": key, "RAY_TLS_CA_CERT": certificate}
    return {"RAY_USE_TLS": "1", **files}


@pytest.fixture(scope="module")
def cluster(ray_folder, ray_tls_variables):
    """Two nodes of two CPUs with Ray's TLS, on which somebody else's application already runs."""
    with pytest.MonkeyPatch.context() as env, without_dashboard():
        env.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        env.setenv("XDG_STATE_HOME", str(ray_folder / "state"))
        for name, value in ray_tls_variables.items():
            env.setenv(name, value)
        import ray
        from ray import serve
        from ray.cluster_utils import Cluster

        nodes = Cluster()
        try:
            node = {"num_cpus": 2, "resources": {"TPU": 0}}
            nodes.add_node(**node, include_dashboard=False, _system_config={"enable_worker_prestart": False})
            nodes.add_node(**node)
            ray.init(nodes.address, log_to_driver=False)
            serve.start(proxy_location="Disabled")
            neighbour = serve.deployment(lambda: "here", name="neighbour", ray_actor_options={"num_cpus": 0})
            serve.run(neighbour.bind(), name="neighbour", route_prefix=None)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()
