"""The replicas as a Ray Serve application. Serve places, routes to, scales and replaces them."""

from __future__ import annotations

import asyncio
import logging
import re
import threading
import warnings
from collections import Counter
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any

import ray
from ray import serve
from ray.exceptions import RayError
from ray.serve.config import AutoscalingConfig
from ray.serve.exceptions import RayServeException

from rtvoice.config.schema import Config, FleetConfig
from rtvoice.errors import UserError, one_line
from rtvoice.fleet.relay import ReplicaEndpoint
from rtvoice.fleet.replica import Replica, Sealed, get_stop_timeout_secs

log = logging.getLogger(__name__)


_ROUND_ROBIN = "ray.serve.experimental.round_robin_router.RoundRobinRouter"
_POLL_SECS = 0.5
_ROUTE_SECS = 6  # to find a replica that counts as free. It takes milliseconds, but seconds on an overloaded node
_REMOVE_SECS = 15  # beyond the time that a runtime has to stop
_DRAIN_SECS = 86400  # a replica that is no longer needed keeps its call for this long
# By default, a Ray worker that exits kills its children. A runtime stops by itself, once its tools have finished.
_REPLICA_VARIABLES = {"RAY_kill_child_processes_on_worker_exit": "false"}


class Application:
    def __init__(self, config: Config) -> None:
        self.replicas: Counter[str] = Counter()  # by state, as Serve last reported
        self._config = config
        self._name = ""
        self._handle: Any = None
        self._changing = threading.Lock()

    @asynccontextmanager
    async def deployed(self, name: str) -> AsyncIterator[None]:
        """It enters once `fleet.min_replicas` are ready."""
        self._name = name
        try:
            self._handle = await _aside(self._deploy)
            while (status := await self._look()).status != "RUNNING":
                if status.status == "DEPLOY_FAILED":
                    said = " ".join(each.message for each in status.deployments.values()) or status.message
                    own = re.findall(r"UserError: (.*)", said)
                    raise UserError(own[-1] if own else f"a replica did not start: {said.strip().splitlines()[-1]}")
                await asyncio.sleep(_POLL_SECS)
            yield
        finally:
            try:
                await asyncio.wait_for(_aside(self._remove), _REMOVE_SECS + get_stop_timeout_secs(self._config))
            except (TimeoutError, RayError, RayServeException) as error:
                log.warning("Ray has not confirmed that the application %s is gone (%s)", name, one_line(error))

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECS)
            before = self.replicas["running"]
            await self._look()
            if self.replicas["running"] != before:
                log.info("replicas running: %d", self.replicas["running"])

    @asynccontextmanager
    async def seat(self) -> AsyncIterator[ReplicaEndpoint | None]:
        """None if Serve finds no free replica."""
        response, seat = self._handle.take_call.remote(), None
        try:
            seat = await asyncio.wait_for(anext(response), _ROUTE_SECS)
        except TimeoutError:
            log.warning("a call was refused, because no free replica answered within %d s", _ROUTE_SECS)
            response.cancel()  # or it would stay in Serve's queue
        except (RayError, RayServeException) as error:
            log.warning("Serve could not place a call (%s)", one_line(error)[:300])
        yield seat  # the request ends with the connection, so `response` is only kept alive

    def _deploy(self) -> Any:
        with self._changing:
            replicas = _deployment(self._config.fleet).bind(Sealed(self._config))
            target = serve.RunTarget(replicas, self._name, route_prefix=None)  # no way in through Serve's HTTP proxy
            if self._name in serve.status().applications:  # of a fleet that was killed. An update would mix the two
                _delete_application(self._name)
            (handle,) = serve.run_many([target], wait_for_applications_running=False)
        return handle.options(stream=True)

    def _remove(self) -> None:
        with self._changing:  # after a deployment that a signal has overtaken
            _delete_application(self._name)
        if self._handle:
            self._handle.shutdown()

    async def _look(self) -> Any:
        try:
            status = (await _aside(serve.status)).applications.get(self._name)
        except (RayError, RayServeException) as error:
            raise UserError(f"Ray Serve is gone ({one_line(error)[:300]}); check the cluster") from None
        if status is None:
            raise UserError(f"the application {self._name} was removed from Ray Serve; start the fleet again")
        states = (pair for each in status.deployments.values() for pair in each.replica_states.items())
        self.replicas = Counter({state.lower(): count for state, count in states})
        return status


def _delete_application(name: str) -> None:
    while True:
        with suppress(TimeoutError):  # Serve waits for 60 s, and a replica's tool may run for longer
            serve.delete(name)
            return


def _deployment(fleet: FleetConfig) -> Any:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # its successor is not yet read
        scaling = AutoscalingConfig(
            min_replicas=fleet.min_replicas,
            max_replicas=fleet.max_replicas,
            # A refused caller leaves no queue to scale on. A target below one call keeps spare replicas instead.
            target_ongoing_requests=fleet.target_load,
            metrics_interval_s=1,
            look_back_period_s=3,
            upscale_delay_s=1,
            downscale_delay_s=fleet.scale_down_secs,
        )
    return serve.deployment(
        Replica,
        max_ongoing_requests=1,
        autoscaling_config=scaling,
        ray_actor_options={
            "num_cpus": fleet.cpus,
            "num_gpus": fleet.gpus,
            "runtime_env": {"env_vars": _REPLICA_VARIABLES},
        },
        # It tries every replica. The default tries two at random and backs off, so it may miss the only free one.
        request_router_config={"request_router_class": _ROUND_ROBIN, "max_backoff_s": 0.05},
        health_check_period_s=2,
        health_check_timeout_s=5,
        graceful_shutdown_wait_loop_s=0.2,
        graceful_shutdown_timeout_s=_DRAIN_SECS,
        max_constructor_retry_count=1,  # at the start, where the config is at fault. Later ones are tried for ever
        logging_config={"log_level": "WARNING", "enable_access_log": False},
    )


def fit_to_cluster(fleet: FleetConfig, may_grow: bool) -> None:
    """A replica that does not fit waits for a node, which a private Ray will never get."""
    total = ray.cluster_resources()
    for key, share, kind in (("cpus", fleet.cpus, "CPU"), ("gpus", fleet.gpus, "GPU")):
        fitting = int(total.get(kind, 0) / share + 1e-6) if share else fleet.max_replicas
        if fitting < fleet.min_replicas:
            lack = f"{fleet.min_replicas} replicas of {share:g} {kind} do not fit in Ray's {total.get(kind, 0):g}"
            if not may_grow:
                raise UserError(f"{lack}; lower fleet.min_replicas or fleet.{key}")
            log.warning("%s; waiting for more nodes", lack)
        if not may_grow and fitting < fleet.max_replicas:
            log.info("this machine has room for %d replicas of %g %s", fitting, share, kind)
            fleet.max_replicas = fitting


async def _aside[T](function: Callable[[], T]) -> T:
    """Serve's functions block, some for ever once the cluster is gone. An executor's thread would hold up the exit."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
