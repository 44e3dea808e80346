"""Every way of installing gives a package that works, in a venv outside the checkout.

The wheels and the sdist are those in dist/, or in the folder that the variable WHEELS names.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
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


def readme_examples():
    readme = (ROOT / "README.md").read_text("utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```$", readme, re.MULTILINE | re.DOTALL)
    return [code for code in blocks if SUITS_THIS_SYSTEM.get(code.partition("\n")[0], True)]


def the_wheel(_):
    return ["--no-index", "--only-binary", ":all:", "--find-links", WHEELS, "hermes-procid"]


def the_last_commit(_):
    return [f"git+{ROOT.as_uri()}"]


def the_sdist(folder):
    """The one that lies with the wheels, or else a new one."""
    if built := list(WHEELS.glob("*.tar.gz")):
        return built
    run(sys.executable, "-m", "maturin", "sdist", "--out", folder, cwd=ROOT)
    return list(folder.glob("*.tar.gz"))


@pytest.mark.parametrize(
    "source",
    [the_wheel, *(pytest.param(it, marks=from_source) for it in (the_last_commit, the_sdist))],
)
def test_the_readmes_examples_and_the_executable_run_in_a_new_venv(source, tmp_path):
    home = tmp_path / "a venv"
    venv.create(home, symlinks=os.name == "posix", with_pip=True)
    scripts = sysconfig.get_path("scripts", "venv", {"base": home})
    python = shutil.which("python", path=scripts)
    # Nothing of the checkout or of its build may help.
    ours = ("PYTHONPATH", "PYO3_PYTHON", "CARGO_TARGET_DIR")
    env = {name: value for name, value in os.environ.items() if name not in ours}
    env["PATH"] = os.pathsep.join([scripts, env["PATH"]])
    outside = {"cwd": tmp_path, "env": env}
    run(python, "-m", "pip", "install", "--no-cache-dir", *source(tmp_path), **outside)

    examples = readme_examples()
    assert examples
    # The others come first, to show that they need no dependency.
    for example in sorted(examples, key=lambda code: "run_async" in code):
        if "run_async" in example:
            run(python, "-m", "pip", "install", "hermes-procid[async]", **outside)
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


@pytest.mark.from_source
@pytest.mark.timeout(1800)
def test_a_prerelease_has_its_executable_where_installers_look(tmp_path):
    """Cargo and Python spell a prerelease differently, and build.rs names a folder after it."""
    with tarfile.open(*the_sdist(tmp_path)) as sdist:
        sdist.extractall(tmp_path / "source", filter="data")
    (source,) = (tmp_path / "source").iterdir()
    for file in (source / "Cargo.toml", source / "Cargo.lock"):
        version = r'(name = "hermes-procid"\nversion = ")[^"]+'
        file.write_text(re.sub(version, r"\g<1>0.3.0-rc.1", file.read_text("utf-8")), "utf-8")

    build = ["build", "--locked", "--interpreter", sys.executable, "--out", tmp_path]
    run(sys.executable, "-m", "maturin", *build, cwd=source)

    with zipfile.ZipFile(*tmp_path.glob("hermes_procid-0.3.0rc1-*.whl")) as wheel:
        scripts = [name.removesuffix(".exe") for name in wheel.namelist() if ".data/" in name]
    assert scripts == ["hermes_procid-0.3.0rc1.data/scripts/hermes-procid"]
