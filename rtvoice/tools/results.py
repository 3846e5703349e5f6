"""The results that the model gets for a call that did not succeed."""

import json

UNKNOWN = "outcome unknown"
_NOT_RUN = "not run"


def error_result(reason: str) -> str:
    return json.dumps({"error": reason}, ensure_ascii=False)


def outcome_unknown(reason: str) -> str:
    return error_result(f"{UNKNOWN}: {reason}. It may have taken effect, so do not call it again.")


def format_not_run(reason: str) -> str:
    """The result of a call whose tool never started, and never will."""
    return error_result(f"{_NOT_RUN}: {reason}")


def is_not_run(result: str) -> bool:
    """Whether `result` came from `format_not_run`. After any other result, the tool may have had side effects."""
    return result.startswith(format_not_run("").removesuffix('"}'))


ABANDONED_RESULT = format_not_run("the reply ended before the call started")
