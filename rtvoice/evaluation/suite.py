"""Runs scenarios one after another, with the agents that they need, and sums them up."""

from __future__ import annotations

import logging
import tempfile
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from rtvoice.client.lines import Line, prepare_lines
from rtvoice.client.transcript import Transcript
from rtvoice.config.loading import load_config
from rtvoice.config.schema import Config
from rtvoice.errors import UserError, escape_controls, with_type
from rtvoice.evaluation.checks import failures
from rtvoice.evaluation.conversation import Outcome, play
from rtvoice.evaluation.results import build_metrics, write_results
from rtvoice.evaluation.scenario import Persona, Scenario, find_scenarios, load_scenario
from rtvoice.runtime import running_privately

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Prepared:
    scenario: Scenario
    lines: list[Line]
    agent: Config | None
    user: Config | None


class _Bot:
    """An agent that is kept for the next scenario, if that has the same config."""

    def __init__(self) -> None:
        self._stack = AsyncExitStack()
        self._config: Config | None = None
        self._url = ""

    async def url_for(self, config: Config) -> str:
        if config != self._config:
            await self.stop()
            runtime = await self._stack.enter_async_context(running_privately(config))
            self._config, self._url = config, runtime.websocket_url
        return self._url

    async def stop(self) -> None:
        self._config = None
        await self._stack.aclose()


class Suite:
    """Its constructor reads and checks every scenario, so that a fault shows before any has run."""

    def __init__(self, sources: list[Path], config: str | None, overrides: Sequence[str], url: str | None) -> None:
        self.passed = False
        self._url = url
        self._scenarios = {}
        self._metrics: dict[str, dict[str, Any]] = {}
        self._write_errors: list[str] = []
        for name, path in find_scenarios(sources).items():
            scenario = load_scenario(path)
            persona = scenario.caller if isinstance(scenario.caller, Persona) else None
            inputs = [line.input for line in scenario.caller] if isinstance(scenario.caller, list) else []
            try:
                self._scenarios[name] = _Prepared(
                    scenario,
                    prepare_lines(inputs, load_config("default", [f"tts.model={scenario.voice}"])),
                    None if url else _evaluated(load_config(config or scenario.agent or "default", overrides)),
                    _evaluated(load_config(persona.config)) if persona and not persona.url else None,
                )
            except UserError as error:
                raise UserError(f"{path}: {error}") from None

    async def run(self, out: Path) -> None:
        """Prints the verdicts even if it is cancelled or raises. `passed` is then False."""
        directory = _new_folder(out)
        try:
            try:
                await self._run_scenarios(directory)
            finally:
                with suppress(OSError):
                    directory.rmdir()  # only if it is empty
                self._print_verdicts(directory)
        except OSError as error:  # stdout, or the agent's temporary files
            raise UserError(f"eval stopped ({with_type(error)}); check the free disk space and the output") from None
        if self._write_errors:
            scenarios = ", ".join(self._write_errors)
            raise UserError(f"cannot write the results of {scenarios} in {directory}; free disk space or change --out")
        self.passed = bool(self._metrics) and all(metrics["is_successful"] for metrics in self._metrics.values())

    async def _run_scenarios(self, directory: Path) -> None:
        agent, user = _Bot(), _Bot()
        async with AsyncExitStack() as stack:
            for bot in (agent, user):
                stack.push_async_callback(bot.stop)
            for number, (name, prepared) in enumerate(self._scenarios.items(), start=1):
                print(f"\n[{number}/{len(self._scenarios)}] {escape_controls(name)}", flush=True)
                scenario = prepared.scenario
                url = await agent.url_for(prepared.agent) if prepared.agent else self._url
                if prepared.user and isinstance(scenario.caller, Persona):
                    scenario.caller.url = await user.url_for(prepared.user)
                outcome, failed, log_lines = await _run_scenario(str(url), prepared)
                self._metrics[name] = build_metrics(name, outcome, failed)
                try:
                    write_results(directory / name, self._metrics[name], outcome, log_lines)
                except OSError as error:
                    self._write_errors.append(f"{name} ({error.strerror})")

    def _print_verdicts(self, directory: Path) -> None:
        lines = [""]
        for name in self._scenarios:
            if metrics := self._metrics.get(name):
                latency = f", median latency {ms} ms" if (ms := metrics["median_latency_ms"]) else ""
                lines.append(f"{'PASS' if metrics['is_successful'] else 'FAIL'} {name}{latency}")
                lines += [f"     {failure}" for failure in metrics["failures"]]
            else:
                lines.append(f"INCOMPLETE {name}")
        pass_count = sum(metrics["is_successful"] for metrics in self._metrics.values())
        location = f" The results are in {directory}" if directory.exists() else ""
        lines.append(f"{pass_count} of {len(self._scenarios)} passed.{location}")
        print("\n".join(map(escape_controls, lines)), flush=True)


def _evaluated(config: Config) -> Config:
    """Set after loading, so that the agent keeps the limits that it would be deployed with."""
    config.server.evaluation = True
    config.server.isolate_calls = False  # a scenario is set up in one call, and played in the next
    return config


def _new_folder(out: Path) -> Path:
    try:
        out.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=f"{datetime.now():%Y%m%d_%H%M%S}_", dir=out))
    except OSError as error:
        raise UserError(f"cannot write in {out} ({error.strerror}); choose another --out") from None


async def _run_scenario(url: str, prepared: _Prepared) -> tuple[Outcome, list[str], list[str]]:
    """Returns the outcome, the failures and the log's lines."""
    outcome, lines = Outcome(), []

    def write(line: str) -> None:
        lines.append(f"{time.monotonic() - outcome.started:7.2f}  {line}")
        with suppress(OSError):  # raised here, it would stop the task that receives the agent's messages
            print(f"  {line}", flush=True)

    try:
        await play(url, prepared.scenario, prepared.lines, Transcript(write), outcome)
        failed = list(failures(prepared.scenario.expect, outcome))
    except UserError as error:
        failed = [*outcome.faults, str(error)]
    except (LookupError, TypeError, ValueError, SyntaxError, AttributeError, RecursionError, MemoryError) as error:
        log.debug("the traceback", exc_info=error)
        outcome.context, outcome.summary = None, {}
        failed = [f"the agent's answers do not follow the protocol ({with_type(error)})"]
    return outcome, failed, lines
