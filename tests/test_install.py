"""The package as a user gets it: installed in a clean environment, and used outside the checkout."""

import json
import os
import subprocess
import sys
import urllib.request
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.install
ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    home = tmp_path_factory.mktemp("clean")
    venv.create(home, with_pip=True)
    return home / "bin"


def call(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", **options)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_works(lab, programs, origin):
    source = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        call(sys.executable, "-m", "build", "--outdir", "dist", ROOT, check=True)
        (source,) = Path("dist").glob("*.whl")
    call(programs / "pip", "uninstall", "-y", "abjudge")
    call(programs / "pip", "install", source, check=True)
    env = os.environ | {"PATH": str(programs)}

    def abjudge(*arguments):
        return call(programs / "abjudge", *arguments, env=env)

    installed = {package["name"] for package in json.loads(call(programs / "pip", "list", "--format=json").stdout)}
    assert not installed & {"torch", "dask", "distributed"}
    assert next(programs.parent.glob("lib/*/site-packages/abjudge/py.typed"))
    assert abjudge("init").returncode == 0
    assert json.loads(abjudge("run", "--json").stdout)["calls"]["made"] == 96
    assert "<svg" in Path(abjudge("report").stdout.strip()).read_text("utf-8")
    assert abjudge("init", "banks", "--example", "consequences").returncode == 0
    assert abjudge("run", "banks", "--dry-run").stdout.startswith("210 tasks")
    assert 'pip install ".[local]"' in abjudge("demo").stderr
    with subprocess.Popen([programs / "abjudge", "serve"], env=env, stdout=subprocess.PIPE, text=True) as app:
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                app.stdout.readline().strip()
            ) as home:
                assert "on target tasks" in home.read().decode()
        finally:
            app.terminate()
