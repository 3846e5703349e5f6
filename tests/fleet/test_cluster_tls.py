"""The Ray clusters that a fleet refuses. No test here imports Ray."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from rtvoice.errors import UserError
from rtvoice.fleet.cluster import joined

HOST = "127.0.0.1"


@pytest.fixture
def mock_ray(monkeypatch):
    """Nothing connects: Ray is a mock, and so is the probe of its head."""
    ray = Mock()
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr("rtvoice.fleet.cluster.socket", ray.socket)
    monkeypatch.delenv("RAY_USE_TLS", raising=False)
    return ray


def test_remote_head_without_tls_is_refused_before_any_connection(mock_ray):
    with pytest.raises(UserError, match=r"head\.invalid .* set RAY_USE_TLS=1"), joined("head.invalid:6379"):
        pass
    assert mock_ray.mock_calls == []


def test_discovered_cluster_needs_tls_unless_all_nodes_are_on_loopback(mock_ray, monkeypatch, ray_tls_variables):
    mock_ray.nodes.return_value = [{"NodeManagerAddress": HOST}]
    with joined("auto"):
        pass
    mock_ray.nodes.return_value.append({"NodeManagerAddress": "node.invalid"})
    with pytest.raises(UserError, match=r"node\.invalid .* set RAY_USE_TLS=1"), joined("auto"):
        pass
    for name, value in ray_tls_variables.items():
        monkeypatch.setenv(name, value)
    with joined("auto"):
        pass
    assert mock_ray.shutdown.call_count == 3


def test_missing_tls_file_is_reported(mock_ray, monkeypatch, ray_tls_variables, tmp_path):
    for name, value in (ray_tls_variables | {"RAY_TLS_CA_CERT": str(tmp_path / "missing.pem")}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match="cannot load Ray's TLS files"), joined("auto"):
        pass


def test_head_without_tls_is_reported_when_only_the_gateway_has_it(mock_ray, monkeypatch, ray_tls_variables):
    monkeypatch.setattr("rtvoice.fleet.cluster.socket", socket)
    for name, value in ray_tls_variables.items():
        monkeypatch.setenv(name, value)
    with socket.create_server((HOST, 0)) as head, ThreadPoolExecutor() as executor:
        head.settimeout(30)
        executor.submit(lambda: head.accept()[0].close())
        with pytest.raises(UserError, match="TLS handshake"), joined(f"{HOST}:{head.getsockname()[1]}"):
            pass
    mock_ray.init.assert_not_called()
