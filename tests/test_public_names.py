"""Names that the manual shows keep their spelling, import path and parameter names."""

import inspect
import pkgutil
from pathlib import Path

import pytest

LINES = Path(__file__).with_name("public_names.txt").read_text("utf-8").splitlines()
RECORDED_NAMES = {line.split()[0]: line.split()[1:] for line in LINES if not line.startswith("#")}


@pytest.mark.parametrize("path", RECORDED_NAMES)
def test_a_public_name_keeps_its_path_and_parameters(path):
    public_object = pkgutil.resolve_name(f"lqspherical:{path}")
    expected = RECORDED_NAMES[path]
    if hasattr(public_object, "dist"):  # PyMC takes `name`, and passes the others to `dist`
        public_object = public_object.dist
        expected = expected[1:]
    if expected:
        parameters = inspect.signature(public_object).parameters
        assert [name for name in parameters if name in expected] == expected
