import pytest

from rtvoice.config.references import read_prompt
from rtvoice.errors import UserError


@pytest.fixture
def read_prompt_file(tmp_path):
    def read_prompt_file(text, encoding="utf-8"):
        (tmp_path / "my prompt.txt").write_bytes(text.encode(encoding))
        return read_prompt("prompt", "my prompt.txt", [tmp_path])

    return read_prompt_file


@pytest.mark.parametrize(
    "name",
    [
        "my prompt.txt",
        "PROMPT.TXT",
        "Copy of support prompt (2).Md",
        "prompt.txt\n",
        "prompt.yaml",
        "prompts/agent",
        "./prompt",
        "~/My Files/your prompt",
        "C:\\Users\\Me\\my prompt.doc",
        "提示 词.txt",
        "notes on billing.txt",
        "prompt in french.txt",
        "your prompt.txt",
        "Prompts/Dr. Smith.txt",
        "my prompt.docx",
    ],
)
def test_a_missing_file_is_an_error(name, tmp_path):
    with pytest.raises(UserError, match="there is no file"):
        read_prompt("prompt", name, [tmp_path])


@pytest.mark.parametrize(
    "text",
    [
        "Answer questions about README.md",
        "You maintain notes.txt",
        "Be brief. Cite terms.txt",
        "Help the caller write a good and complete robots.txt",
        "Be brief\nnotes.txt",
        "Summarise notes.txt.",
        "Answer yes/no",
        "/no_think",
        "/no_think You maintain notes.txt",
        "Keep your answers within terms.txt",
        "Hello.",
        "",
    ],
)
def test_inline_text_is_the_prompt(text, tmp_path):
    assert read_prompt("prompt", text, [tmp_path]) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_encodings(read_prompt_file, encoding):
    assert read_prompt_file("\ufeffGrüße\r\n你好\r\n", encoding) == "Grüße\n你好"


def test_environment_references_are_expanded_once(read_prompt_file, monkeypatch):
    monkeypatch.setenv("SHOP", "Ann's ${oc.env:HOME}")
    text = r"${oc.env:SHOP}; ${oc.env:NOT_SET,'a, b'}; ${oc.env:NOT_SET,${oc.env:NOT_SET,c}}; \${oc.env:SHOP}"
    assert read_prompt_file(text) == "Ann's ${oc.env:HOME}; a, b; c; ${oc.env:SHOP}"


def test_other_text_is_unchanged(read_prompt_file):
    text = r'It costs $5, ${price}, \${price}, ${llm.model} or ${. Reply {"a": {"b": "${c}"}} ??? C:\\new'
    assert read_prompt_file(text) == text


@pytest.mark.parametrize(
    "text, encoding, message",
    [
        ("${oc.env:NOT_SET}", "utf-8", "my prompt.txt.*'NOT_SET' not found"),
        ("Hello ${oc.env:HOME", "utf-8", "malformed"),
        ("${oc.env:HOME}" * 3000, "utf-8", "limit of 2,000"),
        ("Grüße", "cp1252", "save it as UTF-8"),
        ("x" * (4 * 2**20 + 1), "utf-8", "larger than the limit"),
    ],
    ids=["unset", "unclosed", "reference-count", "cp1252", "size"],
)
def test_an_invalid_file_is_refused(read_prompt_file, text, encoding, message):
    with pytest.raises(UserError, match=f"^prompt: .*{message}"):
        read_prompt_file(text, encoding)
