"""What a reader may copy runs, and gives what the page says: README, manual and course."""

import ast
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = sorted((ROOT / "examples").glob("*.ipynb"))
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.S | re.M)
NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
VERDICT = r"(?i)\b(agrees|disagrees|inconclusive)\b"


def numbers(text):
    return re.findall(NUMBER, re.sub(r"float\d+", "", text.replace("−", "-")))


def assert_same_numbers(shown, claimed):
    """To one unit in the last digit claimed, which leaves room for rounding on another machine."""
    assert len(numbers(shown)) == len(numbers(claimed)), f"{shown} is not {claimed}"
    for value, claim in zip(numbers(shown), numbers(claimed), strict=True):
        digits, _, power = claim.partition("e")
        unit = 10.0 ** (int(power or 0) - len(digits.partition(".")[2]))
        assert abs(float(value) - float(claim)) <= 1.001 * unit, f"{shown} is not {claimed}"


def run_page(text, capsys):
    """Run the Python blocks in order, and hold them to three kinds of claim.

    An expression may end in a comment that is a verdict, or only numbers. A `text` block that
    directly follows a Python block is what that block prints.
    """
    names = {"__name__": "page"}
    for code, expected in BLOCK.findall(text):
        printed = ""
        for node in ast.parse(code).body:
            is_expression = isinstance(node, ast.Expr)
            value = (eval if is_expression else exec)(ast.unparse(node), names)
            printed += (shown := capsys.readouterr().out)
            comment = code.splitlines()[node.end_lineno - 1].partition("  # ")[2]
            if is_expression and (verdict := re.match(VERDICT, comment.strip('"'))):
                assert re.search(VERDICT, shown or str(value))[0].lower() == verdict[0].lower()
            elif is_expression and re.fullmatch(rf"[(\[]?({NUMBER}(, )?)+[)\]]?", comment):
                assert_same_numbers(shown or str(value), comment)
        if expected:
            assert re.sub(NUMBER, "", printed).split() == re.sub(NUMBER, "", expected).split()
            assert_same_numbers(printed, expected)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_the_code_on_a_page_runs_and_its_claims_hold(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_page(page.read_text("utf-8"), capsys)


@pytest.mark.parametrize(
    "code",
    [
        "print('DISAGREES')  # AGREES\n",
        "1 / 3  # 0.35\n",
        "1 / 3, 2  # (0.33, 4)\n",
        "print('mean', 1 / 3)\n```\n\n```text\nmean 0.35\n",
        "print('mean', 1 / 3)\n```\n\n```text\nmedian 0.33\n",
    ],
)
def test_a_false_claim_on_a_page_fails(code, capsys):
    with pytest.raises(AssertionError):
        run_page(f"```python\n{code}```\n", capsys)


def test_the_quickstart_shows_the_theorem_and_a_counterexample(capsys):
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"), run_name="__main__")
    assert re.findall(VERDICT, capsys.readouterr().out) == 3 * ["agrees"] + ["disagrees"]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_with_pictures_and_runs(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [x for x in outputs if x.output_type == "error" or x.get("name") == "stderr"]
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()


def test_each_lesson_has_goals_a_recap_a_derivation_and_a_solution_to_every_exercise():
    *lessons, solutions = (
        "\n".join(cell.source for cell in nbformat.read(path, as_version=4).cells)
        for path in NOTEBOOKS
    )
    exercises = []
    for number, lesson in enumerate(lessons, 1):
        assert re.search(r"\*\*Goals.*## Recap.*## Exercises.*\*\*Derive", lesson, re.S), number
        items = re.findall(r"^(\d)\. ", lesson.partition("## Exercises")[2], re.M)
        exercises += [f"{number}.{item}" for item in items]
    assert re.findall(r"^\*\*(\d+\.\d)\*\*", solutions, re.M) == exercises


@pytest.mark.skipif(not shutil.which("uv"), reason="The command under test is uv's.")
def test_the_command_for_jupyterlab_loads_the_widget_extension():
    text = "\n".join(page.read_text("utf-8") for page in [*PAGES, ROOT / "examples" / "README.md"])
    [options] = set(re.findall(r"uv run (.*?)jupyter lab\b", text))
    # JupyterLab looks for extensions only in the environment that `--with` makes.
    command = f"uv run --isolated --no-project {options} jupyter labextension list"
    run = subprocess.run(shlex.split(command), cwd=ROOT, capture_output=True, text=True)
    assert re.search(r"@jupyter-widgets/jupyterlab-manager .*enabled.*OK", run.stderr), run.stderr
