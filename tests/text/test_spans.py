import pytest

from rtvoice.text.spans import Spans

THINK = ("<think>", "</think>")


@pytest.mark.parametrize(
    ("tags", "text", "expected"),
    [
        (THINK, "<think>plan. More.</think>Hi", "Hi"),
        (THINK, "Hi. <think>never closed. </thi", "Hi. "),
        (THINK, "a<think>b<think>c</think>d</think>e", "ade"),
        (THINK, "1 <2 <thin air> <", "1 <2 <thin air> <"),
        (("*", "*"), "a*b*c*d", "ac"),
        (None, "<think>a", "<think>a"),
    ],
)
def test_the_result_does_not_depend_on_token_boundaries(tags, text, expected):
    for pieces in (text, *([text[:index], text[index:]] for index in range(len(text)))):
        spans = Spans(tags)
        assert "".join(map(spans.feed, pieces)) + spans.flush() == expected
