"""Sets a scenario up on an agent, and reads the agent's state back, with control messages."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any

import msgspec

from rtvoice.client.caller import Caller, Refused, dial
from rtvoice.errors import UserError
from rtvoice.evaluation.database import MAX_DB_BYTES, encode_json
from rtvoice.evaluation.scenario import Scenario
from rtvoice.wire.transport import NEW_CONVERSATION


@dataclass(frozen=True)
class Snapshot:
    """`history_id` is rtvoice's extension, and None for other bots."""

    context: list[dict[str, Any]]
    summary: dict[str, Any]
    history_id: str | None

    def continues(self, earlier: Snapshot) -> bool:
        """False if the history was reset, trimmed or replaced since `earlier`."""
        return self.history_id == earlier.history_id and self.context[: len(earlier.context[:1])] == earlier.context[:1]


async def read_snapshot(caller: Caller, include_db: bool = False) -> Snapshot:
    history = await caller.control("get_context_history")  # first, because it waits for a running tool
    summary = await caller.control("get_scenario_summary", {"include_db": include_db})
    return Snapshot(
        msgspec.convert(ast.literal_eval(history["context"]), list[dict[str, Any]]),
        msgspec.convert(summary, dict[str, Any]),
        history.get("history_id"),
    )


def get_conversation_id(caller: Caller) -> str | None:
    return caller.conversation.id if caller.conversation else None


async def set_up_scenario(url: str, scenario: Scenario) -> tuple[str | None, Snapshot | None]:
    """Starts a new conversation, on a connection of its own so that an agent which talks first uses the new prompt.

    Returns its id, if the agent gives one, and its state, unless the agent refuses and no expectation needs it.
    """
    async with dial(url, simulate_microphone=False, conversation_id=NEW_CONVERSATION) as caller:
        if scenario.prompt:
            await _send_prompt(caller, scenario)
        elif scenario.expect.db is not None and scenario.db is None:
            await _reject_stale_database(caller)
        if scenario.initial_state:
            await _send_state(caller, scenario)
        try:
            await caller.control("reset")
            return get_conversation_id(caller), await read_snapshot(caller)
        except Refused:
            if scenario.expect.needs_agent_state:
                raise
            return get_conversation_id(caller), None


def check_set_up_persisted(set_up: Snapshot, current: Snapshot) -> None:
    if not current.continues(set_up) or (set_up.summary.get("db_hash") and not current.summary.get("db_hash")):
        raise UserError(
            "the agent discarded the scenario's prompt, tools or db between connections; "
            "start it with --set server.isolate_calls=false"
        )


async def _send_prompt(caller: Caller, scenario: Scenario) -> None:
    tools = {name: {} for name in scenario.tools} if isinstance(scenario.tools, list) else scenario.tools
    update = {"prompt": scenario.prompt, "tools": encode_json(tools), "tool_domain": scenario.domain}
    if not await caller.control("update_system_prompt", update):
        reasons = [str(event.data.get("error")) for event in caller.find("error")] or ["see its log"]
        raise UserError(f"the agent did not take the prompt and tools: {reasons[-1]}")


async def _send_state(caller: Caller, scenario: Scenario) -> None:
    text = encode_json(scenario.initial_state)
    # Other bots accept only JSON text, but escaping its quotes again can double its size.
    state = text if len(msgspec.json.encode(text)) <= MAX_DB_BYTES else scenario.initial_state
    result = await caller.control("apply_initialization", {"domain": scenario.domain, "shared_state_init": state})
    if not result["success"]:
        raise UserError(f"the agent did not take the database: {'; '.join(result['errors'])}")


async def _reject_stale_database(caller: Caller) -> None:
    """A bot that has no conversation ids keeps its state until the next prompt."""
    if (await caller.control("get_scenario_summary")).get("db_hash"):
        raise UserError("the agent still has an earlier conversation's db; set prompt or db, or restart the agent")
