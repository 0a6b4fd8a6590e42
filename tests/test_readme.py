"""The manual against the product."""

import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import click
import pytest
from msgspec import inspect

from trimtab.cli.main import group
from trimtab.config.settings import Settings

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, ROOT / "CONTRIBUTING.md", *DOCS]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def read(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return FENCE.sub("", read(page))


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [unquote(target) for target in targets if "://" not in target]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def keys_under(info, path=()):
    """The path of each key of a settings type."""
    match info:
        case inspect.StructType():
            for field in info.fields:
                yield from keys_under(field.type, (*path, field.encode_name))
        case inspect.UnionType():
            yield from keys_under(info.types[0], path)
        case inspect.DictType():
            yield from keys_under(info.value_type, path)
        case inspect.CollectionType():
            yield from keys_under(info.item_type, path)
        case _:
            yield path


def test_the_offline_commands_of_the_readme_run_and_print_what_it_shows(tmp_path):
    section = read(README).partition("\n## Try it on files\n")[2].partition("\n## ")[0]
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "KUBECONFIG": str(tmp_path / "none"), "KUBERNETES_SERVICE_HOST": ""}
    printed = ""
    for language, body in FENCE.findall(section):
        if language == "sh":
            done = subprocess.run(["sh", "-ec", body], cwd=tmp_path, env=env, capture_output=True, encoding="utf-8")
            assert done.returncode == 0, done.stderr
            printed = done.stdout
        else:
            assert all(excerpt in printed for excerpt in body.split("...\n")), printed
    assert "<svg" in read(tmp_path / "shop.html")


def test_the_first_screen_gives_the_two_make_targets():
    targets = re.findall(r"^make (\w+)", "\n".join(read(README).splitlines()[:20]), re.MULTILINE)
    assert targets == ["demo", "test"]
    assert set(targets) <= set(re.findall(r"^(\w+):", read(ROOT / "Makefile"), re.MULTILINE))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_anchor_resolves(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not resolves(link)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in DOCS} - set(links(README)) == set()


def test_every_trimtab_setting_is_documented():
    """One of a section as `section.key`; a deeper one, or one of `metrics` or `prometheus`, by its own name."""
    manual = "\n".join(map(read, DOCS))

    def is_documented(path):
        name = path[-1] if len(path) > 2 or path[0] in ("metrics", "prometheus") else ".".join(path)
        return re.search(rf"[`.{{ ]{re.escape(name)}[`:,}}]", manual)

    keys = list(keys_under(inspect.type_info(Settings)))
    assert {("moves", "makeRoom"), ("brakes", "windows", "timeZone")} < set(keys)
    assert [".".join(path) for path in keys if not is_documented(path)] == []


def test_every_command_is_documented():
    manual = "\n".join(map(read, DOCS))
    assert [name for name in group.list_commands(click.Context(group)) if f"trimtab {name}" not in manual] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_flags_in_each_example_exist(page):
    context, unknown = click.Context(group), []
    for _, body in FENCE.findall(read(page)):
        for name, rest in re.findall(r"^trimtab ([a-z-]+)([^#|\n]*)", body.replace("\\\n", " "), re.MULTILINE):
            known = {flag for each in group.get_command(context, name).params for flag in each.opts}
            unknown += [(name, flag) for flag in re.findall(r" (--?[a-z][a-z-]*)", rest) if flag not in known]
    assert unknown == []
