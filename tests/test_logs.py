import logging

import pytest

from rtvoice.config.loading import load_config
from rtvoice.errors import UserError
from rtvoice.logs import REDACTED_LOG_VARIABLE, configure_logging


@pytest.mark.parametrize(
    "settings, contents",
    [
        ([], ["old new"]),
        (["server.create_new_log=true"], ["new", "old"]),
        (["server.create_new_log=true", "server.overwrite_existing_log=true"], ["new"]),
    ],
)
def test_an_earlier_log_is_kept_unless_the_config_says_otherwise(tmp_path, monkeypatch, settings, contents):
    monkeypatch.setattr(logging.root, "handlers", [])
    (tmp_path / "bot.log").write_text("old\n")
    configure_logging(load_config("default", [f"server.log_file={tmp_path}/bot.log", *settings]).server, new_run=True)
    logging.getLogger("rtvoice").info("new")
    logging.root.handlers[-1].close()
    logs = (" ".join(line.split()[-1] for line in path.read_text().splitlines()) for path in tmp_path.iterdir())
    assert sorted(logs) == contents


def test_a_file_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(UserError, match=r"server\.log_file: cannot write"):
        configure_logging(load_config("default", [f"server.log_file={tmp_path}"]).server)


def test_what_may_quote_the_caller_stays_out_of_the_file(tmp_path, monkeypatch, sim, capsys):
    monkeypatch.setattr(logging.root, "handlers", [])
    configure_logging(load_config("default", [f"server.log_file={tmp_path}/bot.log"]).server)
    monkeypatch.setattr(logging.getLogger("rtvoice.observers.events"), "filters", [])
    sim.replies.append(RuntimeError("cannot answer 'My PIN is 4711'"))
    sim.type("My PIN is 4711")
    sim.wait(0.5)
    logging.root.handlers[-1].close()
    assert "llm" in (written := (tmp_path / "bot.log").read_text()) and "4711" not in written
    assert "4711" in capsys.readouterr().err


def test_redacted_log_omits_exception_text_and_foreign_messages(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    caller_text = "My PIN is 4711"
    with (tmp_path / "redacted.log").open("w") as file:
        monkeypatch.setenv(REDACTED_LOG_VARIABLE, str(file.fileno()))
        configure_logging(load_config("default", []).server)
        logging.getLogger("library").warning("cannot parse %s", caller_text)
        logging.getLogger("rtvoice.llm").warning("llm: %s", caller_text, extra={"brief": "llm failed"})
        try:
            raise ValueError(caller_text) from KeyError(caller_text)
        except ValueError:
            logging.getLogger("rtvoice.call").exception("handler %s failed", "reset")
    written = (tmp_path / "redacted.log").read_text()
    assert caller_text not in written
    for expected in ("library logged", "llm failed", "handler reset failed", "test_logs.py", "\n  ValueError\n"):
        assert expected in written
