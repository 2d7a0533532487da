"""Runs the tests of this checkout on another Python, with other releases of the dependencies.

    oldest    Python 3.11, and the oldest series of each dependency that pyproject.toml allows
    newest    Python 3.14, and the newest releases
    windows   Python for Windows under Wine. By default only the kernel and compile tests run

Each Python comes from conda-forge through micromamba, and is kept for the next run. Arguments that
this script does not know go to pytest.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1].resolve()
# From 3.12 on, Python asks Windows for its version in a way that Wine 8 lacks.
PYTHONS = {"oldest": "3.11", "newest": "3.14", "windows": "3.11"}
WINDOWS_TESTS = [
    "tests/backends/cpu",
    "tests/codegen",
    "tests/compiler",
    "tests/capture",
    "tests/ops/test_table.py",
]


def run(*command, env):
    """Exits if the command fails. Output takes a pipe, since Wine cannot inherit every file."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=ROOT, env=env, bufsize=0, **streams) as process:
        while output := process.stdout.read(4096):
            sys.stdout.buffer.write(output)
            sys.stdout.buffer.flush()
    if process.returncode:
        sys.exit(process.returncode)


def requirements(platform):
    """The arguments for `pip install`."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    if platform == "windows":
        tools = ["pytest", "hypothesis", "einops"]  # Wine 8 cannot load safetensors' library.
        return [*project["dependencies"], *extras["scipy"], *tools]
    stated = project["dependencies"] + [
        each for name, extra in extras.items() if name != "cuda" for each in extra
    ]
    if platform == "oldest":
        stated = [re.sub(r">=([\d.]+)", r"==\1.*", each) for each in stated]
    return [*stated, "--group", "test"]


def on_this_system(home, version):
    """The command for the Python in `home`, which is made if need be, and its variables."""
    python = home / "python" / "bin" / "python"
    if not python.exists():
        create(home, f"python={version}", "pip>=25.1")
    path = os.pathsep.join([str(python.parent), os.environ["PATH"]])
    return [python], os.environ | {"PATH": path, "PYTHONPATH": str(ROOT / "src")}


def under_wine(home, version):
    """`on_this_system`, for Windows."""
    variables = os.environ | {
        "WINEPREFIX": str(home / "wine"),
        "WINEDEBUG": "-all",
        # NumPy needs Microsoft's C library, which comes with Python. A crash opens no debugger.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe=d",
        "PYTHONPATH": f"Z:{ROOT / 'src'}",
    }
    python = home / "python" / "python.exe"
    if not python.exists():
        run("wine", "winecfg", "-v", "win10", env=variables)
        create(home, f"python={version}", "--platform", "win-64")
        # micromamba puts pip where Linux would look for it, in a folder that would hide `Lib`.
        shutil.rmtree(python.parent / "lib")
        run("wine", python, "-m", "ensurepip", env=variables)
    return ["wine", python], variables


def create(home, *arguments):
    run(
        "micromamba", "create", "--yes", "--quiet", "--prefix", home / "python",
        "--channel", "conda-forge", *arguments,
        env=os.environ | {"CONDA_OVERRIDE_WIN": "10"},
    )  # fmt: skip


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("platform", choices=PYTHONS)
    parser.add_argument(
        "--folder", type=Path, default=ROOT / "build", help="where Pythons are kept"
    )
    options, for_pytest = parser.parse_known_args()
    is_windows = options.platform == "windows"
    for program in ["micromamba", "wine"] if is_windows else ["micromamba"]:
        if not shutil.which(program):
            parser.error(f"install {program} first")

    home = options.folder.resolve() / options.platform
    home.mkdir(parents=True, exist_ok=True)
    prepare = under_wine if is_windows else on_this_system
    python, variables = prepare(home, PYTHONS[options.platform])
    install = ["-m", "pip", "install", "--quiet", "--upgrade"]
    run(*python, *install, *requirements(options.platform), env=variables)
    if is_windows:
        for_pytest += ["--override-ini", f"testpaths={' '.join(WINDOWS_TESTS)}"]
    run(*python, "-m", "pytest", "--quiet", *for_pytest, env=variables)


if __name__ == "__main__":
    main()
