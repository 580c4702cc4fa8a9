"""The built manual: true signatures, rendered mathematics, and nothing from another host."""

import inspect
import pkgutil
import re
import runpy
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup
from mkdocs.commands.build import build
from mkdocs.config import load_config

import lqspherical as lq

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Every page, from a strict build, which fails on any broken link or cross-reference."""
    site = tmp_path_factory.mktemp("site")
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(site), strict=True))
    return {
        path.relative_to(site).as_posix(): BeautifulSoup(path.read_text("utf-8"), "html.parser")
        for path in site.rglob("*.html")
        if path.name != "404.html"
    }


def test_every_public_name_has_an_entry(pages):
    entries = {tag["id"] for tag in pages["api.html"].select("[id]")}
    public = {f"lqspherical.{name}": getattr(lq, name) for name in lq.__all__}
    names = [path for path, thing in public.items() if callable(thing)]
    for module in filter(inspect.ismodule, public.values()):
        names += [f"{module.__name__}.{name}" for name in module.__all__ if name not in lq.__all__]
    assert [name for name in names if name not in entries] == []


def test_each_signature_has_the_real_names_order_and_defaults(pages):
    blocks = pages["api.html"].select(".signature")
    assert len(blocks) > 80
    for block in blocks:
        path = block.find_previous(["h3", "h4"])["id"].removeprefix("lqspherical.")
        thing = pkgutil.resolve_name(f"lqspherical:{path}")
        real = dict(inspect.signature(getattr(thing, "dist", thing)).parameters)
        arguments = block.text[block.text.index("(") :].strip()
        namespace = {}
        exec(f"def shown{arguments}: ...", {"inf": float("inf")}, namespace)
        shown = dict(inspect.signature(namespace["shown"]).parameters)
        real.pop("self", None)
        if hasattr(thing, "dist"):
            del shown["name"]
        assert [(p.name, p.kind, p.default) for p in shown.values()] == [
            (
                p.name,
                p.kind,
                ... if repr(p.default).startswith("<") and p.default is not p.empty else p.default,
            )
            for p in real.values()
        ], path


def test_each_parameter_described_is_in_the_signature(pages):
    labels = pages["api.html"].find_all("strong", string="Parameters")
    assert len(labels) > 20
    for label in labels:
        signature = label.find_previous(class_="signature").text
        for term in label.parent.find_next_sibling().find_all("dt", recursive=False):
            assert {*re.findall(r"\w+", term.text)} <= {*re.findall(r"\w+", signature)}, signature


def test_no_markup_is_left_unrendered(pages):
    for name, page in pages.items():
        prose = [text for text in page.article.strings if not text.find_parent(["pre", "code"])]
        left = re.findall(
            r".{0,30}(?:\.\. \w+::|:math:|\$|\\[a-zA-Z(\[]|\]\[lq).{0,30}", "".join(prose)
        )
        assert not left, name
    assert pages["mathematics.html"].select("math")


def test_powers_on_the_api_page_are_typeset(pages):
    article = pages["api.html"].article
    prose = [text for text in article.strings if not text.find_parent(["pre", "code"])]
    assert not [text for text in prose if "^" in text]
    assert "1/q" in [tag.text for tag in article.select("sup")]


def test_a_notebook_with_an_error_output_becomes_a_page():
    hook = runpy.run_path(str(ROOT / "docs" / "theme" / "notebooks.py"))
    error = nbformat.v4.new_output("error", ename="ValueError", evalue="<b>", traceback=[])
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("f()", outputs=[error])])
    markdown, pictures = hook["render_notebook"](notebook, "lesson")
    assert "ValueError: &lt;b&gt;" in markdown
    assert not pictures


def test_no_page_fetches_from_another_host(pages):
    for name, page in pages.items():
        sources = [tag.get("src") or tag["href"] for tag in page.select("[src], link[href]")]
        assert not [source for source in sources if "//" in source], name


def test_each_notebook_is_a_page_with_all_its_pictures(pages):
    for path in (ROOT / "examples").glob("*.ipynb"):
        pictures = pages[f"course/{path.stem}.html"].article.select("img")
        assert len(pictures) == path.read_text("utf-8").count('"image/png": "') > 0


def test_a_parameter_shows_the_values_that_it_takes(pages):
    entry = pages["api.html"].find(id="lqspherical.sample_spatial_median")
    assert '"drop"' in entry.find_next("dt", string="missing").find_next("dd").text
