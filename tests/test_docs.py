import importlib
import pathlib
import re
import shlex

import pytest

from jaxspeech.cli.main import command

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_have_the_flags_shown(page):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / target).exists(), target
    for script, name, arguments in re.findall(
        r"^(?:python -m (experiments\S+)|jaxspeech (\w+))(.*)", text.replace("\\\n", ""), re.MULTILINE
    ):
        program = (importlib.import_module(script) if script else command(name)).program
        for flag in (word for word in shlex.split(arguments) if word.startswith("--")):
            assert flag[2:].partition("=")[0].replace("-", "_") in program.flags, flag


def test_the_example_of_a_layer_runs():
    (code,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"), re.DOTALL
    )
    names = {}
    exec(code, names)
    assert names["hidden"].shape == (4, 8, 32)
