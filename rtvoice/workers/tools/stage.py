"""The tools worker. Whatever a tool does, the model gets one result for the call."""

from __future__ import annotations

from typing import Any

from rtvoice.config.schema import Config
from rtvoice.errors import UserError, one_line
from rtvoice.messages import (
    AbandonTool,
    BeginScenario,
    ListTools,
    RunTool,
    ScenarioAnswer,
    ScenarioRequest,
    ToolList,
)
from rtvoice.tools import builtin
from rtvoice.workers.loop import Steps
from rtvoice.workers.tools.functions import Tool, find_functions, function_tool
from rtvoice.workers.tools.mcp_servers import McpConnection
from rtvoice.workers.tools.runner import ToolRunner
from rtvoice.workers.tools.scenario import Scenario


class ToolsStage:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._voices = [config.tts.voice, *config.tts.voices]
        self._state: dict[str, Any] = {}
        self._runner = ToolRunner(config, self._state, self._voices)
        self._tools: dict[str, Tool] = {}
        for tool in self._load():
            if self._tools.setdefault(tool.spec.name, tool) is not tool:
                raise UserError(f"two tools are called {tool.spec.name}; rename one, or leave it out")
        self._scenario = Scenario(config, self._state, dict(self._tools)) if config.server.evaluation else None
        self.description = ", ".join(self._tools) or "none yet"

    def run(self, request: ListTools | RunTool | AbandonTool | ScenarioRequest) -> Steps:
        """Not a generator itself, because `AbandonTool` must act on receipt, ahead of the queued jobs."""
        if isinstance(request, RunTool):
            return self._runner.submit_call(request, self._tools)
        if isinstance(request, AbandonTool):
            self._runner.abandon_call(request.job)
        return self._answer_request(request)

    def _answer_request(self, request: ListTools | AbandonTool | ScenarioRequest) -> Steps:
        match request:
            case AbandonTool():
                return
            case ListTools():
                self._runner.wait_for_timed_out_tools()
                yield self._list(request.job)
            case BeginScenario() if self._scenario:
                tools = self._scenario.begin(request)
                self._tools.clear()  # in place, because queued calls refer to it
                self._tools.update({tool.spec.name: tool for tool in tools})
                yield self._list(request.job)
            case _ if self._scenario and not isinstance(request, BeginScenario):
                try:
                    answer = self._scenario.answer(request)
                except (
                    TypeError,
                    ValueError,
                    AttributeError,
                    RecursionError,
                ) as error:  # a restart would lose the state
                    raise UserError(f"the state's db and actions must be JSON ({one_line(error)})") from None
                yield ScenarioAnswer(request.job, answer)

    def _list(self, job: int) -> ToolList:
        return ToolList(job, [tool.spec for tool in self._tools.values()])

    def _load(self) -> list[Tool]:
        settings = self._config.tools
        names = [builtin.__name__] * bool(self._config.llm.enable_tool_calling) + settings.functions
        tools = []
        for function in dict.fromkeys(function for name in names for function in find_functions(self._config, name)):
            tool = function_tool(function)
            if function is builtin.set_voice:
                tool.spec.parameters["properties"]["voice"]["enum"] = self._voices
            if function is not builtin.set_voice or len(self._voices) > 1:
                tools.append(tool)
        # Without tool calling, the MCP SDK need not be installed.
        for server in settings.mcp_servers if self._config.has_tools else ():
            tools += McpConnection(server, settings.folder).list_tools()
        return tools
