"""Writes a package with the entry points of NVIDIA's harness, which leans on Pipecat and NeMo as the real one does."""

FILES = {
    "__init__.py": "",
    "utils/__init__.py": "from nemo_voice_agent.utils.config_manager import ConfigManager",
    "utils/config_manager.py": "import a_gpu_library",
    "evaluation/__init__.py": """
import pathlib
import nemo_voice_agent.utils

def get_eval_data_root():
    return pathlib.Path(__file__).parent / "data"
""",
    "evaluation/data/shop/orders.json": '{"1": "open"}',
    "evaluation/initialization_functions.py": """
def apply_initialization_actions(domain, actions, db):
    db["set up"] = [domain, *(action["func_name"] for action in actions)]
    return {"errors": [action["func_name"] for action in actions if action["func_name"] == "broken"]}
""",
    "evaluation/sync_appliers.py": """
def apply_sync_delta(domain, db, delta):
    db["synced"] = [domain, delta]
""",
    "evaluation/tools.py": """
import asyncio
import pipecat.processors.frameworks.rtvi.models as models
from pipecat.processors.frameworks.rtvi import RTVIProcessor

class Close:
    name, description, required_properties = "Close", "Close orders.", ["ids"]
    properties = {"ids": {"type": "list", "items": {"type": "float"}}, "type": {"type": "string"}}

    def __init__(self, state, note):
        self.state, self.note = state, note

    async def __call__(self, params):
        rtvi = self.state["__rtvi__"]
        assert isinstance(rtvi, RTVIProcessor)
        self.state["db"]["orders"]["1"] = self.note
        self.state.setdefault("actions", []).append(params.arguments)
        await params.result_callback({"closed": None})
        await rtvi.push_transport_message(models.ServerMessage(data=models.TextMessageData(text="<exit></exit>")))
        applied = models.ServerMessage(data={"type": "action-applied", "tool_domain": self.state["__tool_domain__"]})
        asyncio.get_running_loop().create_task(rtvi.push_transport_message(applied))

def get_schema_tool_for_eval(name, domain="default", rtvi=None, shared_state=None, **options):
    return {"Close": Close}[name](shared_state, **options)
""",
}


def write_harness(checkout):
    for name, text in FILES.items():
        (path := checkout / "nemo_voice_agent" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
