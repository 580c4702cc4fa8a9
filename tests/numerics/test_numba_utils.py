"""A small package of kernels, installed and upgraded, and run each time in a new process."""

import os
import shutil
import subprocess
import sys

import pytest

from lqspherical.numerics import numba_utils

FILES = {
    "__init__.py": "",
    "constants.py": "STEP = 1",
    "helper.py": """
from toy.numba_utils import compiled
from toy.constants import STEP

@compiled
def advance(x):
    return x + STEP
""",
    "kernel.py": """
from numba import njit, types
from toy import helper
from toy.numba_utils import external, vectorised

@vectorised
def twice(x):
    return 2 * helper.advance(x)

@external(types.float64(types.float64))
def hidden(x):
    return twice(x)

through_symbol = njit(lambda x: hidden(x))
""",
}
PROGRAM = """
from toy.kernel import through_symbol, twice
print(twice(1.0), through_symbol(1.0), len(twice.stats.cache_hits), twice.stats.cache_path is None)
"""


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "toy"
    directory.mkdir()
    for name, source in FILES.items():
        (directory / name).write_text(source)
    shutil.copy(numba_utils.__file__, directory)
    return directory


def run_program(package, **environment):
    inherited = {name: x for name, x in os.environ.items() if not name.startswith("NUMBA")}
    output = subprocess.check_output(
        [sys.executable, "-B", "-c", PROGRAM], cwd=package.parent, env=inherited | environment
    )
    return output.decode().split()


def test_the_cache_serves_until_any_file_behind_a_kernel_changes(package):
    assert run_program(package) == ["4.0", "4.0", "0", "False"]
    (package / "unrelated.py").write_text("")
    assert run_program(package) == ["4.0", "4.0", "1", "False"]
    (package / "constants.py").write_text("STEP = 5")
    assert run_program(package) == ["12.0", "12.0", "0", "False"]
    with (package / "numba_utils.py").open("a") as file:
        file.write("# a new release\n")
    assert run_program(package)[2] == "0"


@pytest.mark.skipif(sys.platform == "win32", reason="The user's cache is not found from HOME.")
def test_kernels_work_with_no_writable_cache(package):
    blocked = package / "__pycache__"
    blocked.touch()  # unlike permissions, a file stops root too
    directories = dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked / "cache")
    )
    assert run_program(package, **directories) == ["4.0", "4.0", "0", "True"]
