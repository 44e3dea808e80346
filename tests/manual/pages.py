"""The manual's pages, and the blocks of code in them."""

import re
import textwrap
import types

from support.checkout import ROOT

PAGES = {page: page.read_text("utf-8") for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
_BLOCK = r"^ *```(\w+)\n(.*?)^ *```$"


def found(pattern):
    """Each match in the manual, with its place."""
    for page, text in sorted(PAGES.items()):
        for match in re.finditer(pattern, text, re.MULTILINE | re.DOTALL):
            line = text.count("\n", 0, match.start()) + 1
            yield f"{page.name}:{line}", page, match


def blocks():
    """Each block's place, page, language and code."""
    for place, page, match in found(_BLOCK):
        yield place, page, match[1], textwrap.dedent(match[2])


def recipe(heading):
    """The code of the first block under that heading of the recipes."""
    text = PAGES[ROOT / "docs/recipes.md"].split(f"\n## {heading}\n")[1]
    return re.search(_BLOCK, text, re.MULTILINE | re.DOTALL)[2]


def load_recipe(heading):
    """The recipe as an imported module, so its demonstration does not run."""
    module = types.ModuleType("recipe")
    exec(recipe(heading), vars(module))
    return module
