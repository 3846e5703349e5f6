import sys

import pytest

from rtvoice.cli import main
from rtvoice.config.import_paths import check_import_paths
from rtvoice.config.loading import load_config
from rtvoice.errors import UserError

# Importing any of these modules would fail the test.
SOURCES = {
    "shop_tools.py": "from json import loads\nif True:\n    async def order(): return typo\nclass Ear: ...\n1 / 0",
    "shop_package/__init__.py": "1 / 0",
    "shop_package/nested/hooks.py": "def save(call): ...\n1 / 0",
    "shop_star.py": "from shop_tools import *",
    "shop_lazy.py": "def __getattr__(name): ...\n1 / 0",
    "shop_broken.py": "def order(:",
    "serve": "",
}


@pytest.fixture
def check_settings(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, source in SOURCES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    (tmp_path / "serve").chmod(0o755)
    return lambda *settings: check_import_paths(load_config("default", [f"tools.folder={tmp_path}", *settings]))


def test_existing_code_is_accepted_without_being_imported(check_settings):
    check_settings(
        "tools.functions=[get_time, shop_tools, shop_tools.py, 'shop_tools:order', shop_tools.loads, 'os.path:join',"
        " 'shop_star:order', 'shop_lazy:anything', 'rtvoice.tools.weather']",
        "tools.mcp_servers=[{command: [./serve]}, {command: [sh]}, {url: 'http://127.0.0.1:1/mcp'}]",
        "call.on_end=shop_package.nested.hooks:save",
        "stt.type=shop_tools:Ear",
    )
    assert not [name for name in sys.modules if name.startswith("shop_")]


@pytest.mark.parametrize(
    "setting, message",
    [
        ("tools.functions=[get_tiem]", "no module get_tiem"),
        ("tools.functions=['shop_tools:typo']", "does not define typo"),
        ("tools.functions=[shop_broken]", "shop_broken.py.*line 1"),
        ("tools.functions=[tools/shop.py]", "not an import path"),
        ("tools.factory=shop_package.missing:make", "does not define missing"),
        ("tools.mcp_servers=[{command: [no-such-program]}]", "no program no-such-program"),
        ("tools.harness=no/such/checkout", "no directory"),
        ("call.on_end=shop_package.nested.hooks:safe", "does not define safe"),
        ("call.on_end=shop_tools", "it is a module"),
        ("pipeline.processors=[{class: 'shop_tools:Filter'}]", "does not define Filter"),
        ("pipeline.observers=[{class: 'shop_missing:Log'}]", "no module shop_missing"),
        *((f"{stage}.type=shop_tools:Eye", "does not define Eye") for stage in ("vad", "stt", "diar", "llm", "tts")),
    ],
)
def test_missing_code_is_named(check_settings, setting, message):
    with pytest.raises(UserError, match=f"^{setting.partition('=')[0]}: .*{message}"):
        check_settings(setting)


def test_all_errors_are_listed_together(check_settings):
    with pytest.raises(UserError, match=r"(?s)tools\.functions.*call\.on_end"):
        check_settings("tools.functions=[shop_missing]", "call.on_end=shop_missing:save")


def test_the_config_command_fails_on_missing_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SystemExit, match=r"call\.on_end: cannot load shop_missing:save"):
        main(["config", "--set", "call.on_end=shop_missing:save"])
