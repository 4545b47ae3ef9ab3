import re

import pytest

from tests import inventory
from tests.manual import pages, reference

every_page = pytest.mark.parametrize("page", pages.PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", pages.prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@every_page
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", pages.prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@every_page
def test_commands_have_the_flags_shown(page):
    """Also those that need a cloud, a download or a long time, and so are not run."""
    for block in (text for language, text in pages.blocks(page) if language == "sh"):
        for command in (each for each in pages.commands(block) if each.module):
            command.module.program.parse(command.arguments)


def test_the_reference_is_current(tmp_path):
    for name, text in inventory.written_by(reference.__name__, tmp_path).items():
        is_current = (reference.FOLDER / name).read_text(encoding="utf-8") == text
        assert is_current, f"{name} is out of date; run `python -m {reference.__name__}`"
