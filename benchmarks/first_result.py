"""The README's first command in a new clone, with empty caches: the time of each line of output.

python benchmarks/first_result.py
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

COMMAND = ["uv", "run", "--quiet", "--no-dev", "examples/quickstart.py"]


def main():
    with tempfile.TemporaryDirectory() as directory:
        clone = Path(directory, "clone")
        subprocess.run(["git", "clone", "--quiet", Path(__file__).parents[1], clone], check=True)
        excluded = ("VIRTUAL_ENV", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
        environment = {name: value for name, value in os.environ.items() if name not in excluded}
        environment["UV_CACHE_DIR"] = f"{directory}/uv"
        environment["PYTENSOR_FLAGS"] = f"base_compiledir={directory}/pytensor"
        start_time = time.perf_counter()
        options = {"cwd": clone, "env": environment, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(COMMAND, **options) as process:
            for line in process.stdout:
                print(f"{time.perf_counter() - start_time:5.1f} s  {line}", end="", flush=True)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, COMMAND)


if __name__ == "__main__":
    main()
