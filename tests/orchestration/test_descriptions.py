import pytest
from markdown_it import MarkdownIt

from lakehouse.orchestration.checks import failure_outcome


@pytest.mark.parametrize(
    "text",
    ["[a](b) ![c](d) *e* `f` ~~g~~", "<img src=x> &amp; a < b", "__init__.py, _a_ and a__b_c", "# C:\\*", "> - a"],
)
def test_a_checks_description_shows_as_the_text_that_it_was_given(text):
    parser = MarkdownIt().enable("strikethrough")
    _, paragraph, _ = parser.parse(failure_outcome(text).description)
    assert [(token.type, token.content) for token in paragraph.children] == [("text", text)]
