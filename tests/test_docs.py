"""The manual is true: its examples run and print what it says, and its links lead somewhere.

The blocks of a page run in order, in one folder. docs/architecture.md says what each kind of block must do.
"""

import doctest
import importlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import ubercrunch as uc
from ubercrunch.cli import main
from ubercrunch.export.registry import EXPORTS
from ubercrunch.formats.registry import FORMATS

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'(?ms)^```(\w*)(?: title="(.+?)")?\n(.*?)^```$')


@pytest.fixture(autouse=True)
def corpora_directory(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "corpora", tmp_path / "corpora")
    monkeypatch.chdir(tmp_path)


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def list_code_blocks(page, language):
    return [text for kind, _, text in BLOCK.findall(read_page(page)) if kind == language]


def read_prose(page):
    return BLOCK.sub("", read_page(page))


def run_console_line(command):
    program, *arguments = shlex.split(command, comments=True)
    if program == "ubercrunch":
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == 0, f"{command}\n{result.output}"
        return result.stdout
    if program == "cat":
        return Path(*arguments).read_text(encoding="utf-8")
    path = sys.executable if program == "python" else shutil.which(program)
    if path is None and os.environ.get("CI") != "true":
        pytest.skip(f"{program} is not installed")
    ran = subprocess.run(
        [path or program, *arguments], capture_output=True, text=True, check=True, timeout=120
    )
    return ran.stdout


def run_console(block):
    assert block.startswith("$ ")
    for example in re.split(r"(?m)^\$ ", block)[1:]:
        command, expected = example.split("\n", 1)
        printed = run_console_line(command)
        is_as_shown = doctest.OutputChecker().check_output(expected, printed, doctest.ELLIPSIS)
        assert is_as_shown, f"$ {command}\n{printed}"


def run_python(block, names, page):
    test = doctest.DocTestParser().get_doctest(block, names, page, page, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test, clear_globs=False)
    assert attempted and not failed
    names.update(test.globs)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if list_code_blocks(page, "console") or list_code_blocks(page, "pycon")]
)
def test_examples(page):
    names = {}
    for language, file, block in BLOCK.findall(read_page(page)):
        if file:
            Path(file).write_text(block, encoding="utf-8")
        elif language == "console":
            run_console(block)
        elif language == "pycon":
            run_python(block, names, page)


def test_recipes_that_need_other_data_or_machines_are_well_formed():
    for page in PAGES:
        for block in list_code_blocks(page, "python"):
            compile(block, page, "exec")
        for line in "".join(list_code_blocks(page, "sh")).replace("\\\n", " ").splitlines():
            match shlex.split(line, comments=True):
                case ["ubercrunch", name, *arguments]:
                    command = main.commands[name]
                    command.make_parser(click.Context(command)).parse_args(arguments)
                case ["make", target, *_]:
                    assert f"\n{target}:" in read_page("Makefile")


def test_no_example_hides_in_a_block_that_does_not_run():
    for page in PAGES:
        for language, _, block in BLOCK.findall(read_page(page)):
            assert language in ("console", "pycon") or not re.search(r"(?m)^(\$|>>>) ", block), page


@pytest.mark.parametrize(
    "module",
    [
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for path in sorted(ROOT.glob("ubercrunch/**/*.py"))
        if ">>> " in path.read_text(encoding="utf-8")
    ],
)
def test_docstrings(module):
    failed, attempted = doctest.testmod(importlib.import_module(module), optionflags=doctest.ELLIPSIS)
    assert attempted and not failed


def test_before_and_after():
    uc.crunch("corpora/families.kb").save("after.kb")
    heading, _, *rows = list_code_blocks("README.md", "text")[0].splitlines()
    split = heading.index("after")
    for column, file in [(slice(split), "corpora/families.kb"), (slice(split, None), "after.kb")]:
        lines = {line.strip() for line in Path(file).read_text().splitlines()}
        assert {row[column].strip() for row in rows} - lines == {"..."}


def list_anchors(page):
    """The ids that GitHub gives to a page's headings."""
    headings = re.findall(r"(?m)^#+ (.+)$", read_prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_links(page):
    """Each file that a page links to, with the anchor if there is one."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        yield ((ROOT / page).parent / path if path else ROOT / page).resolve(), anchor


def test_every_link_resolves():
    broken = [
        f"{page}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in list_links(page)
        if not path.exists() or (anchor and anchor not in list_anchors(path))
    ]
    assert broken == []


def test_every_path_that_a_page_names_exists():
    named = re.compile(r"(?<![\w/.])(?:docs|tools|tests|grammar|examples|ubercrunch)/[\w/-]+(?:\.[a-z]+|/)")
    paths = {path for page in PAGES for path in named.findall(read_page(page))}
    paths |= {f"ubercrunch/{path}" for path in re.findall(r"`(\w+/[\w/.]*)`", read_page("docs/systems.md"))}
    assert {path for path in paths if not (ROOT / path).exists()} == set()


def test_every_page_that_a_source_names_exists():
    sources = [*ROOT.glob("ubercrunch/**/*.py"), *ROOT.glob("tools/**/*.py"), *ROOT.glob("grammar/*.lark")]
    named = {page for source in sources for page in re.findall(r"docs/[\w-]+\.md", read_page(source))}
    assert named - set(PAGES) == set()


def test_every_page_is_in_the_index():
    indexed = {path for path, _ in list_links("README.md")}
    assert [page for page in PAGES[1:] if (ROOT / page).resolve() not in indexed] == []


def test_every_option_is_documented():
    page = "".join(read_page(f"docs/{name}.md") for name in ("commands", "data"))
    options = {name for c in main.commands.values() for p in c.params for name in p.opts if name[0] == "-"}
    assert {name for name in options if not re.search(rf"`{name}[` ]", page)} == set()


def test_every_public_name_is_documented():
    page = read_page("docs/library.md")
    assert [name for name in uc.__all__ if not re.search(rf"`{name}\b", page)] == []


def test_every_format_and_export_is_documented():
    assert [name for name in EXPORTS if f"`{name}`" not in read_page("docs/export.md")] == []
    assert [name for name in FORMATS if f"`{name}`" not in read_page("docs/data.md")] == []
