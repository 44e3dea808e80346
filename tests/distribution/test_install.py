"""Every way of installing gives a package that works, in a venv outside the checkout.

The wheels and the sdist are those in dist/, or in the folder that the variable WHEELS names.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

import hermes_procid
from support.checkout import ROOT, WHEELS

# An example whose first line is one of these comments is for those systems alone.
SUITS_THIS_SYSTEM = {"# Linux": sys.platform == "linux", "# POSIX": os.name == "posix"}

pytestmark = pytest.mark.slow
from_source = [pytest.mark.from_source, pytest.mark.timeout(1800)]


def run(*argv, **options):
    done = subprocess.run(argv, input="", capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def environment():
    """Nothing of the checkout or of its build may help."""
    ours = ("PYTHONPATH", "PYO3_PYTHON", "CARGO_TARGET_DIR")
    others = {name: value for name, value in os.environ.items() if name not in ours}
    # Optimising takes minutes, and `make build` shows that it works.
    return others | {"MATURIN_PEP517_ARGS": "--locked --profile dev"}


def readme_examples():
    readme = (ROOT / "README.md").read_text("utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```$", readme, re.MULTILINE | re.DOTALL)
    return [code for code in blocks if SUITS_THIS_SYSTEM.get(code.partition("\n")[0], True)]


def the_wheel(_):
    return ["--no-index", "--only-binary", ":all:", "--find-links", WHEELS, "hermes-procid"]


def the_sdist(folder):
    """The one that lies with the wheels, or else one of the last commit."""
    return list(WHEELS.glob("*.tar.gz")) or a_prerelease_from_its_sdist(folder)


def a_prerelease_from_its_sdist(folder):
    """Cargo and Python spell a prerelease differently, and build.rs names a folder after it."""
    run("git", "clone", ROOT, clone := folder / "clone")
    for file in (clone / "Cargo.toml", clone / "Cargo.lock"):
        version = r'(name = "hermes-procid"\nversion = ")[^"]+'
        file.write_text(re.sub(version, r"\g<1>0.3.0-rc.1", file.read_text("utf-8")), "utf-8")
    run(sys.executable, "-m", "maturin", "sdist", "--out", folder, cwd=clone)

    build = ["wheel", "--no-cache-dir", "--wheel-dir", folder, *folder.glob("*.tar.gz")]
    run(sys.executable, "-m", "pip", *build, env=environment())
    (path,) = folder.glob("hermes_procid-0.3.0rc1-*.whl")
    # pip would accept any name that ends in `.data`, but other installers want this one.
    with zipfile.ZipFile(path) as wheel:
        scripts = [name.removesuffix(".exe") for name in wheel.namelist() if ".data/" in name]
    assert scripts == ["hermes_procid-0.3.0rc1.data/scripts/hermes-procid"]
    return [path]


@pytest.mark.parametrize("source", [the_wheel, pytest.param(the_sdist, marks=from_source)])
def test_the_readmes_examples_and_the_executable_run_in_a_new_venv(source, tmp_path):
    home = tmp_path / "a venv"
    venv.create(home, symlinks=os.name == "posix")
    scripts = sysconfig.get_path("scripts", "venv", {"base": home})
    python = shutil.which("python", path=scripts)
    env = environment()
    env["PATH"] = os.pathsep.join([scripts, env["PATH"]])
    outside = {"cwd": tmp_path, "env": env}
    install = [sys.executable, "-m", "pip", "--python", python, "install"]
    run(*install, "--no-cache-dir", *source(tmp_path), **outside)

    examples = readme_examples()
    assert examples
    # The others come first, to show that they need no dependency.
    for example in sorted(examples, key=lambda code: "run_async" in code):
        if "run_async" in example:
            run(*install, "hermes-procid[async]", **outside)
        (tmp_path / "example.py").write_text(example, "utf-8")
        assert "Traceback" not in run(python, "example.py", **outside).stderr

    on_path = shutil.which("hermes-procid", path=scripts)
    for command in ([on_path], [python, "-m", "hermes_procid"]):
        marker = run(*command, "marker", str(os.getpid()), **outside).stdout.strip()
        assert hermes_procid.is_same_process(os.getpid(), marker)

    supervise = """if True:
        import hermes_procid, subprocess, sys
        argv = hermes_procid.supervised([sys.executable, "-c", "print('served')"])
        print(argv[0], flush=True)
        subprocess.run(argv, check=True)
    """
    supervisor, said = run(python, "-c", supervise, **outside).stdout.splitlines()
    assert Path(supervisor).resolve().is_relative_to(home.resolve())
    assert said == "served"
