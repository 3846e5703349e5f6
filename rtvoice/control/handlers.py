"""The factories of the built-in handlers. Whatever touches the scenario's state is done in the tools worker."""

from __future__ import annotations

import asyncio
import uuid
from typing import TYPE_CHECKING, Any

import msgspec

from rtvoice import messages as m
from rtvoice.control.desk import Handler
from rtvoice.errors import UserError
from rtvoice.frames import Problem, new_id

if TYPE_CHECKING:
    from rtvoice.agent import Agent

_TOOL_WAIT_SECS = 3


class _NewPrompt(msgspec.Struct):
    prompt: str = ""
    tools: str | None = None
    add_suffix: bool = True
    tool_domain: str = "default"


def default_handlers(agent: Agent) -> dict[str, Handler]:
    return {"reset": reset_handler(agent), **evaluation_handlers(agent)}


def reset_handler(agent: Agent) -> Handler:
    def reset(payload: dict[str, Any]) -> bool:
        agent.reset()
        return True

    return reset


def evaluation_handlers(agent: Agent) -> dict[str, Handler]:
    """Without `server.evaluation` they refuse, because they let any caller rewrite the agent."""
    handlers = {
        "update_system_prompt": _prompt_handler(agent),
        "apply_initialization": _scenario_handler(agent, m.Initialize),
        "apply_sync_delta": _scenario_handler(agent, m.SyncDelta),
        "get_scenario_summary": _scenario_handler(agent, m.Summarize),
        "get_context_history": _history_handler(agent),
    }
    return handlers if agent.config.server.evaluation else dict.fromkeys(handlers, _refuse)


def _refuse(payload: dict[str, Any]) -> None:
    raise UserError("this is only for evaluation; start the agent with --set server.evaluation=true")


def _prompt_handler(agent: Agent) -> Handler:
    async def update_system_prompt(payload: dict[str, Any]) -> bool:
        wanted, history = msgspec.convert(payload, _NewPrompt), agent.history
        try:
            if not wanted.prompt:
                raise UserError("the prompt is empty")
            listed = await agent.ask("tools", m.BeginScenario(new_id(), wanted.tools or "{}", wanted.tool_domain))
        except UserError as error:
            agent.feed(Problem(f"update_system_prompt: {error}"))  # the answer has no room for a reason
            return False
        agent.reset()
        history.begin(agent.config.llm.with_suffix(wanted.prompt) if wanted.add_suffix else wanted.prompt)
        agent.offer_tools(listed)
        agent.scenario_lost = False
        agent.send("llm", m.Prefill(new_id(), history.chat(user=history.greeting), spare_time=True))
        return True

    return update_system_prompt


def _scenario_handler(agent: Agent, request: type[m.Message]) -> Handler:
    async def ask_worker(payload: dict[str, Any]) -> msgspec.Raw:
        if agent.scenario_lost:  # an empty state would be scored against the model
            raise UserError("the tools worker died, and the scenario with it; begin again with update_system_prompt")
        if isinstance(state := payload.get("shared_state_init"), dict):
            payload = {**payload, "shared_state_init": msgspec.json.encode(state).decode()}
        answer = await agent.ask(
            "tools", msgspec.convert({**payload, "type": request.__name__, "job": new_id()}, request)
        )
        assert isinstance(answer, m.ScenarioAnswer)
        return msgspec.Raw(answer.json)

    return ask_worker


def _history_handler(agent: Agent) -> Handler:
    agent_id = uuid.uuid4().hex  # a restarted agent, or another replica, counts its conversations from 0 too

    async def get_context_history(payload: dict[str, Any]) -> dict[str, Any]:
        deadline = agent.clock.time() + _TOOL_WAIT_SECS
        while agent.desk.running and agent.clock.time() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        messages = [each | {"audio": "<audio>"} if "audio" in each else each for each in agent.history.so_far()]
        return {
            "context": repr(messages),  # NVIDIA's bridge reads it as Python, not as JSON
            "history_id": f"{agent_id}-{agent.history.chat().conversation}",
        }

    return get_context_history
