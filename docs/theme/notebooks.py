"""MkDocs hook: show the notebooks of examples/, with their stored outputs, under course/."""

import base64
import html
import re
from pathlib import Path

import nbformat
from mkdocs.structure.files import File

EXAMPLES = Path(__file__).parents[2] / "examples"


def on_config(config):
    [section] = (entry["The course"] for entry in config.nav if "The course" in entry)
    section += [f"course/{path.stem}.md" for path in sorted(EXAMPLES.glob("*.ipynb"))]


def on_files(files, config):
    def add_file(name, content):
        files.append(File.generated(config, f"course/{name}", content=content))

    add_file("README.md", (EXAMPLES / "README.md").read_text(encoding="utf-8"))
    for path in sorted(EXAMPLES.glob("*.ipynb")):
        markdown, pictures = render_notebook(nbformat.read(path, as_version=4), path.stem)
        add_file(f"{path.stem}.md", markdown)
        for name, content in pictures.items():
            add_file(name, content)


def render_notebook(notebook, stem):
    """The page's Markdown, and its pictures by file name."""
    parts = []
    pictures = {}
    for cell in notebook.cells:
        if cell.cell_type != "code":
            parts.append(cell.source)
            continue
        parts.append(f"```python\n{cell.source}\n```")
        for data in map(_get_mime_bundle, cell.outputs):
            if "image/png" in data:
                name = f"{stem}-{len(parts)}.png"
                pictures[name] = base64.b64decode(data["image/png"])
                parts.append(f"![The picture that the code above draws]({name})")
            elif data != {"text/plain": ""}:  # which is what a finished progress bar leaves
                parts.append(f'<div class="output">{_render_html(data)}</div>')
    return "\n\n".join(parts), pictures


def _get_mime_bundle(output):
    match output.output_type:
        case "stream":
            return {"text/plain": output.text}
        case "error":
            return {"text/plain": f"{output.ename}: {output.evalue}"}
    return output.data


def _render_html(data):
    if "application/vnd.jupyter.widget-view+json" in data:
        return "<em>Run the notebook to see the sliders here.</em>"
    if "text/html" in data:
        # The theme styles only those tables that have no class of their own.
        return re.sub(
            r"<style scoped>.*?</style>|(?<=<table)[^>]*", "", data["text/html"], flags=re.S
        )
    return f"<pre>{html.escape(data.get('text/plain', ''))}</pre>"


def on_page_markdown(markdown, **_):
    """Links are written to work in a clone, where docs/ and examples/ lie side by side."""
    markdown = markdown.replace("](../examples/", "](course/").replace("](../docs/", "](../")
    return re.sub(r"(\]\([\w/]+)\.ipynb", r"\1.md", markdown)
