"""Importing, the examples, and the code in docstrings and docs."""

import ast
import doctest
import graphlib
import importlib
import pkgutil
import re
import runpy
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from places import ROOT

import hotloop as hl

FAMILIES = "retrieval", "text", "image", "detection"


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_the_import_loads_nothing_heavier_than_numpy():
    code = "import sys, numpy; before = set(sys.modules); import hotloop; print(*set(sys.modules) - before)"
    assert {name.partition(".")[0] for name in run(code).stdout.split()} - sys.stdlib_module_names == {"hotloop"}


def test_the_imports_of_the_metric_engine_point_down_and_in_no_circle():
    layers = ["batches", "states", "backends", "feed", "metrics", *FAMILIES, "certainty", "integrations", "bench"]
    source = Path(hl.__file__).parent
    files = {
        ".".join(path.relative_to(source.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for layer in layers[:-2]
        for path in (source / layer).rglob("*.py")
    }
    imports = {}
    for module, path in files.items():
        statements = [each for each in ast.walk(ast.parse(path.read_text())) if isinstance(each, ast.ImportFrom)]
        names = {f"{each.module}.{name.name}" for each in statements for name in each.names}
        imports[module] = {name if name in files else name.rpartition(".")[0] for name in names}
        used = {name.split(".")[1] for name in names if name.startswith("hotloop.")}
        assert used <= {*layers[: layers.index(module.split(".")[1]) + 1], "caller", "extension", "extras"}, module
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > len(files) > 50


def test_without_the_extension_metrics_warn_once_and_use_numpy():
    start = "import sys, warnings; warnings.simplefilter('always'); sys.modules['hotloop._core'] = None"
    done = run(f"{start}; import hotloop; print(hotloop.MAE()([1], [3]), hotloop.MSE()([1], [3]))")
    assert done.stdout == "2.0 4.0\n"
    assert done.stderr.count("Reinstall hotloop") == 1
    assert done.stderr.startswith("<string>:1: UserWarning")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "remedy"),
    [("sys.modules['hotloop._core'] = None", "Reinstall"), ("os.environ['HOTLOOP_BACKEND'] = 'reference'", "Unset it")],
)
def test_without_the_extension_tune_says_that_its_kernels_were_not_tried(start, remedy):
    pytest.importorskip("torch")
    tune = "hotloop.tune(torch.nn.Linear(4, 2), torch.ones(3, 4), torch.ones(3, 2), torch.nn.MSELoss(), budget_s=1)"
    report = " ".join(run(f"import os, sys; {start}; import hotloop, torch; print({tune})").stdout.split())
    assert re.search(f"kernels were not tried.*{remedy}", report)


# What Windows lacks, as far as hotloop names it.
WITHOUT_POSIX = """
import os, signal, sys, numpy, rich.console, typer
for name in "fork register_at_fork sched_getaffinity sysconf killpg wait4 getuid uname".split():
    vars(os).pop(name, None)
for name in "SIGHUP SIGKILL SIGPIPE SIGXFSZ pthread_sigmask".split():
    delattr(signal, name)
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "termios", "hotloop._core"]))
import hotloop as hl
from hotloop.cli import main
"""


def test_without_posix_metrics_and_the_meter_work():
    code = "print(hl.AUROC()([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]), hl.Meter.__name__, bool(hl.sweep(abs, [1]).cells))"
    assert run(WITHOUT_POSIX + code).stdout == "0.75 Meter True\n"


@pytest.mark.parametrize("line", ["info", "logs --help", "profile --try -- python a.py", "bench metrics --quick"])
def test_without_posix_a_command_works_or_says_so_in_one_line(line):
    done = subprocess.run([sys.executable, "-c", WITHOUT_POSIX + "main()", *line.split()], capture_output=True)
    if line.startswith(("info", "logs")):
        assert (done.returncode, bool(done.stdout)) == (0, True), done.stderr
    else:
        assert (done.returncode, done.stderr.count(b"\n"), b"needs Linux or macOS" in done.stderr) == (2, 1, True)


def test_the_version_is_the_installed_one():
    assert hl.__version__ == metadata.version("hotloop")


def test_every_extra_that_a_message_names_exists():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    named = set(re.findall(r'require\([^,()]+, "(\w+)"\)', source))
    assert "measure" in named
    assert named <= set(re.findall(r"^(\w+) = \[", (ROOT / "pyproject.toml").read_text(), re.M))


def test_the_stub_names_what_the_extension_has():
    stub = (Path(hl.__file__).parent / "_core.pyi").read_text()
    core = importlib.import_module("hotloop._core")
    assert set(re.findall(r"^(?:def|class) (\w+)", stub, re.M)) == {name for name in dir(core) if name[0] != "_"}


def test_docstring_examples():
    packages = [getattr(hl, name) for name in ("metrics", "certainty", *FAMILIES)]
    modules = [each for p in packages for each in pkgutil.iter_modules(p.__path__, f"{p.__name__}.")]
    results = [doctest.testmod(importlib.import_module(module.name)) for module in modules]
    assert sum(result.failed for result in results) == 0 < sum(result.attempted for result in results)


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{name}.md" for name in ["metrics", "families", "certainty", "states", "migration"])]
)
def test_examples_in_the_docs(page):
    text = (ROOT / page).read_text().replace("```", "")
    example = doctest.DocTestParser().get_doctest(text, {}, page, page, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.failed == 0 < result.attempted


def test_the_digits_example_agrees_with_scikit_learn(capsys):
    assert runpy.run_path(str(ROOT / "examples" / "digits.py"))["main"]() == 0
    assert capsys.readouterr().out.count("  ok") == 9
