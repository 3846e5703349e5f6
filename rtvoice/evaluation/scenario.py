"""The scenario file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, Any

import msgspec

from rtvoice.config.files import find
from rtvoice.config.references import read_prompt
from rtvoice.config.schema import Count, Name, Section
from rtvoice.config.yaml_reader import YamlOptions, read_yaml
from rtvoice.errors import UserError, one_line
from rtvoice.evaluation.database import check_database_limits, read_database

_YAML_OPTIONS = YamlOptions(max_bytes=4 * 2**20, max_nodes=500_000, untyped_yes_no_is_bool=False)


class ScriptLine(Section):
    say: Name | None = None
    text: Name | None = None
    audio: Name | None = None

    def __post_init__(self) -> None:
        if (self.say, self.text, self.audio).count(None) != 2:
            raise ValueError("a line needs one of say, text and audio")

    @property
    def input(self) -> tuple[str, str]:
        return next((kind, value) for kind, value in msgspec.structs.asdict(self).items() if value is not None)


class Persona(Section):
    persona: Name
    config: Name = "eval-user"
    url: Name | None = None
    turns: Count = 4


class ExpectedCall(Section):
    name: Name
    arguments: dict[str, Any] = {}


class Expectations(Section):
    tool_calls: list[ExpectedCall] | None = None
    db: dict[str, Any] | None = None
    says: list[Name] = []
    never_says: list[Name] = []
    max_latency_ms: Count | None = None

    @property
    def needs_agent_state(self) -> bool:
        return self.tool_calls is not None or self.db is not None


class Scenario(Section):
    caller: Annotated[list[ScriptLine], msgspec.Meta(min_length=1)] | Persona
    agent: Name | None = None
    prompt: Name | None = None
    tools: list[Name] | dict[str, dict[str, Any]] = []
    domain: Name = "default"
    db: dict[str, Any] | Name | None = None  # loading replaces a file with what it holds
    db_path: Name | None = None
    voice: Name = "en_US-john-medium"
    expect: Expectations = msgspec.field(default_factory=Expectations)

    def __post_init__(self) -> None:
        if self.tools and not self.prompt:
            raise ValueError("tools are set together with the prompt, so give a prompt too")

    @property
    def initial_state(self) -> dict[str, Any]:
        return {key: value for key, value in {"db": self.db, "db_path": self.db_path}.items() if value is not None}


def find_scenarios(sources: list[Path]) -> dict[str, Path]:
    """By name. A folder gives its YAML files."""
    found: dict[str, Path] = {}
    for source in sources:
        matches = (path for pattern in ("*.yaml", "*.yml") for path in source.glob(pattern, case_sensitive=False))
        paths = sorted(matches) if os.path.isdir(source) else [source]
        if not paths:
            raise UserError(f"there are no YAML files in {source}; give scenarios, or a folder of them")
        for path in paths:
            if found.setdefault(path.stem, path).resolve() != path.resolve():
                raise UserError(f"two scenarios are called {path.stem}; rename one, because it names their results")
    return found


def load_scenario(path: Path) -> Scenario:
    """With every file that it names either read or made absolute."""
    folders = [path.absolute().parent, Path.cwd()]

    def beside(name: str) -> str:
        return str(find(name, folders) or name)

    document = read_yaml(path, Scenario, _YAML_OPTIONS)
    try:
        scenario = msgspec.convert(document, Scenario)
        if isinstance(scenario.db, str):
            scenario.db = read_database(Path(beside(scenario.db)))
        if scenario.db is not None:
            check_database_limits(scenario.db)
        scenario.prompt = scenario.prompt and read_prompt("prompt", scenario.prompt, folders)
    except (OSError, ValueError, UserError) as error:
        raise UserError(f"{path}: {one_line(error).replace('`$.', '`')}") from None
    scenario.agent, scenario.voice = scenario.agent and beside(scenario.agent), beside(scenario.voice)
    if isinstance(scenario.caller, Persona):
        scenario.caller.config = beside(scenario.caller.config)
    else:
        for line in scenario.caller:
            line.audio = line.audio and beside(line.audio)
    return scenario
