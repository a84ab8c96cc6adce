"""`compare --rev` and `bisect --git`, on repositories that the tests make."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import venv
import zipfile
from pathlib import Path

import pytest
from command_line import call
from places import ROOT
from wheels import build_wheel

from hotloop.compare.git import untracked

pytest.importorskip("scipy")
pytestmark = pytest.mark.slow
JOB = "--", "sh", "job.sh"
ONCE = "--max-runs", "1", "--warmup", "0"


def git(*arguments):
    return subprocess.run(["git", *map(str, arguments)], check=True, capture_output=True, text=True).stdout.strip()


def commit(message="change", **files):
    """Dots and slashes in the files' names are spelled _ and __."""
    for name, text in files.items():
        path = Path(name.replace("__", "/").replace("_", ".").replace("init", "__init__"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(text))
        git("add", path)
    git("commit", "--allow-empty", "-m", message)
    return git("rev-parse", "HEAD")


def state():
    """Every file of the checkout and of its .git."""
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def medians(done):
    return [each["median"] for each in done.json["variants"]]


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    """Its job prints the file `rate`. No test may leave a worktree behind."""
    for name in [name for name in os.environ if name.startswith(("GIT_", "PIP_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "config").write_text(
        '[user]\nname = Test\nemail = test@example.com\n[protocol "file"]\nallow = always\n'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    for folder in "scratch", "project":
        (tmp_path / folder).mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.chdir(tmp_path / "project")
    git("init", "--initial-branch", "main")
    yield commit("start", job_sh='echo "$(cat rate) samples/sec"', rate=100)
    assert list((tmp_path / "scratch").iterdir()) == []
    assert len(git("-C", tmp_path / "project", "worktree", "list").splitlines()) == 1


def test_bisect_finds_a_slowdown_of_25_percent_in_20_commits_with_a_broken_one(capsys, repository):
    # Each run's rate is off by up to 2%.
    noisy = 'echo "$(( $(cat rate) * (980 + $(od -An -N1 -tu1 /dev/urandom) % 41) )) samples/sec"'
    commits = [repository, commit(job_sh=noisy)]
    for at in range(2, 20):
        commits.append(commit(f"number {at}", rate="(" if at == 10 else 100 if at < 13 else 75))
    before = state()
    done = call(capsys, "bisect", "--git", "--good", "HEAD~18", "--bad", "main", "--json", "--seed", 0, *JOB)
    assert (done.status, done.json["last_fast"], done.json["first_slow"]) == (0, commits[12], commits[13])
    assert [each["release"] for each in done.json["skipped"]] == [commits[10]]
    assert done.json["confirmation"]["comparisons"][0]["speed_ratio"] == pytest.approx(0.75, rel=0.05)
    assert done.json["commits"][commits[13]]["subject"] == "number 13"
    assert state() == before


def test_bisect_shows_the_commit_and_the_function_and_names_what_does_not_build(capsys, repository, tmp_path):
    pytest.importorskip("matplotlib")
    job = "import time, work\nwork.load()\nprint(work.RATE, 'samples/sec')"
    good = commit(job_py=job, work_py="RATE = 100\ndef load(): pass")
    broken = commit("half done", broken="")
    git("rm", "broken")
    slow = commit("Load <b>more</b>", work_py="import time\nRATE = 75\ndef load(): time.sleep(0.1)")
    options = "--setup", "test ! -e broken", "--explain", "--max-runs", 3, "--report", tmp_path / "r.html"
    done = call(capsys, "bisect", "--git", "--good", good, *options, "--", sys.executable, "job.py")
    assert done.out.startswith(f'{slow[:10]} is the first slow commit that runs, slower by 25%\n{slow[:10]}, "Load <b>')
    assert f"Skipped: {broken[:10]} (half done) does not build (--setup exited with status 1" in done.out
    assert any(line.split()[:2] == ["load", "work.py:3"] for line in done.out.splitlines())
    assert "Load &lt;b&gt;more" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("cause", ["branch", "merge"])
def test_bisect_goes_into_a_merged_branch(capsys, repository, cause):
    git("switch", "-c", "side")
    side = [commit(f"side {at}", rate=50 if at and cause == "branch" else 100) for at in range(3)]
    git("switch", "main")
    commit(other="")
    git("merge", "--no-ff", "--no-commit", "side")
    merge = commit("merge", rate=50)
    commit()
    result = call(capsys, "bisect", "--git", "--good", repository, "--json", *JOB).json
    assert (result["first_slow"], result["merges"]) == ((side[1], [merge]) if cause == "branch" else (merge, []))


def test_the_working_tree_is_a_side_and_is_not_touched(capsys):
    commit(
        job_sh='echo changed > rate.log; echo new > out/new; echo "$(cat rate gone 2>&-)$(cat zero) samples/sec"',
        gone=1,
        rate=1,
    )
    Path("rate").write_text("5")
    Path("gone").unlink()
    Path("zero").write_text("0")
    Path("rate.log").write_text("precious")
    Path("out").mkdir()
    before = state()
    done = call(capsys, "compare", "--rev", "HEAD", *ONCE, "--json", *JOB)
    assert (medians(done), done.json["comparisons"][0]["candidate"], state()) == ([110, 50], "working tree", before)
    warnings = call(capsys, "compare", "--rev", "HEAD", "--rev", "main", *ONCE, "--json", *JOB).json["warnings"]
    assert [each[:20] for each in warnings] == ["Your uncommitted cha", "The revisions hold t"]


def test_untracked_data_is_reached_from_a_subfolder_and_built_files_are_not(capsys, monkeypatch):
    monkeypatch.setattr(untracked, "_MOST_BYTES", 10_000)
    job = 'test -L ../data/large -a ! -e ../fast.so -a -e ../../config && echo "$(cat ../data/small) samples/sec"'
    commit(sub__job_sh=job, _gitignore="data\n*.so")
    Path("data").mkdir()
    for name, text in ("data/small", "7"), ("data/large", "x" * 20_000), ("fast.so", ""):
        Path(name).write_text(text)
    monkeypatch.chdir("sub")
    done = call(capsys, "compare", "--rev", "HEAD", "--rev", ".", *ONCE, "--json", *JOB)
    assert (medians(done), "fast.so" in done.json["warnings"][-1]) == ([7, 7], True)


def test_each_commit_has_its_own_submodule(capsys, tmp_path, monkeypatch):
    git("clone", ".", tmp_path / "library")
    git("submodule", "add", tmp_path / "library", "library")
    commit(job_sh="cd library; sh job.sh")
    with monkeypatch.context() as inside:
        inside.chdir("library")
        commit(rate=50)
    git("commit", "-am", "update")
    Path("library/rate").write_text("25")
    done = call(capsys, "compare", "--rev", "HEAD~", "--rev", "HEAD", "--rev", ".", *ONCE, "--json", *JOB)
    assert (medians(done), len(git("-C", "library", "worktree", "list").splitlines())) == ([100, 50, 25], 1)


FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, *_):
        return importlib.util.spec_from_file_location(name, {path!r}) if name == "toy" else None
sys.meta_path.insert({at}, Finder)
"""


@pytest.mark.parametrize("install", ["path", "finder", "copy", "full path", "forceful finder"])
def test_an_install_of_the_project_never_makes_the_sides_run_the_same_code(capsys, install):
    commit(job_py="import toy", src__toy__init_py="print('100 samples/sec')", pyproject_toml='[project]\nname = "toy"')
    commit(src__toy__init_py="print('50 samples/sec')")
    venv.create(".venv", symlinks=True)
    site, source = next(Path(".venv").glob("lib/*/site-packages")), Path("src").absolute()
    command = [".venv/bin/python", "job.py"]
    if install == "path":
        (site / "toy.pth").write_text(str(source))
    elif install == "copy":
        subprocess.run([sys.executable, "-m", "zipfile", "-e", build_wheel(site, "toy", "1", {"toy.py": ""}), site])
    elif install == "full path":
        command = [f"PYTHONPATH={source}", command[0], os.path.abspath("job.py")]
    else:
        (site / "finder.py").write_text(FINDER.format(path=f"{source}/toy/__init__.py", at=9 * (install == "finder")))
        (site / "toy.pth").write_text("import finder")
    done = call(capsys, "compare", "--rev", "HEAD~", "--rev", "HEAD", *ONCE, "--json", "--", *command)
    if install == "forceful finder":
        assert (done.status, "Every commit would run the same code" in done.err) == (2, True)
    else:
        assert (medians(done), "PYTHONPATH" in "".join(done.json["warnings"])) == ([100, 50], install != "full path")


def test_setup_installs_for_its_own_side_on_top_of_the_users_packages(capsys, monkeypatch):
    if not Path(sys.executable).with_name("pip").exists():
        pytest.skip("needs pip")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for rate in 100, 50:
        build_wheel("wheels", "hotloop_toy", "1", {"hotloop_toy.py": f"import pytest; print('{rate} samples/sec')"})
        git("add", "wheels")
        commit()
    setup = "pip install --no-index --no-cache-dir --disable-pip-version-check wheels/*.whl"
    command = "--", sys.executable, "-m", "hotloop_toy"
    done = call(capsys, "compare", "--rev", "HEAD~", "--rev", "HEAD", "--setup", setup, *ONCE, "--json", *command)
    assert (medians(done), list(done.json["package_differences"])) == ([100, 50], ["hotloop-toy"])
    assert subprocess.run(command[1:], capture_output=True).returncode == 1


def test_setup_never_reaches_the_pip_of_another_python(capsys, monkeypatch):
    venv.create(".venv", symlinks=True)  # without pip, as uv makes them
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    done = call(capsys, "compare", "--rev", "HEAD", "--setup", "pip --version", "--", ".venv/bin/python", "-V")
    assert (done.status, "No module named pip" in done.err) == (2, True)


def test_setup_replaces_an_editable_install_whose_hook_would_win(capsys):
    for rate in 100, 50:
        commit(job_py="import toy", src__toy_py=f"print('{rate} samples/sec')")
    venv.create(".venv", symlinks=True)
    hook = {"finder.py": FINDER.format(path=os.path.abspath("src/toy.py"), at=0), "toy.pth": "import finder"}
    with zipfile.ZipFile(build_wheel("../editable", "toy", "1", hook)) as wheel:
        wheel.extractall(next(Path(".venv").glob("lib/*/site-packages")))
    build_wheel("wheels", "toy", "1", {})
    setup = 'site=$(echo "$VIRTUAL_ENV"/lib/*/site-packages); python -m zipfile -e wheels/* $site; cp src/toy.py $site'
    sides = "--rev", "HEAD~", "--rev", "HEAD", "--setup", setup
    assert medians(call(capsys, "compare", *sides, *ONCE, "--json", "--", ".venv/bin/python", "job.py")) == [100, 50]


@pytest.mark.parametrize("during", ["setup", "run"])
def test_ctrl_c_leaves_no_worktree(tmp_path, during):
    hang = f"touch {tmp_path}/began; exec sleep 99"
    rest = ["--setup", hang, "--", "true"] if during == "setup" else ["--", "sh", "-c", hang]
    with subprocess.Popen(
        [sys.executable, "-m", "hotloop", "compare", "--rev", "HEAD", *rest],
        stdout=subprocess.DEVNULL,
    ) as hotloop:
        while not (tmp_path / "began").exists() and hotloop.poll() is None:
            time.sleep(0.02)
        hotloop.send_signal(signal.SIGINT)
    assert hotloop.returncode == 130


def test_the_recipe_for_ci_fails_a_slow_pull_request_in_a_shallow_clone(tmp_path):
    yaml, _ = pytest.importorskip("yaml"), pytest.importorskip("matplotlib")
    steps = yaml.safe_load((ROOT / "examples/ci/speed.yml").read_text())["jobs"]["compare"]["steps"]
    compare, post = (next(each["run"] for each in steps if each.get("name") == name) for name in ("Compare", "Post"))
    commit(train_py="import time\nwhile True: time.sleep(0.02); print(open('rate').read(), 'samples/sec')")
    git("switch", "-c", "pull"), commit(rate=80), git("switch", "main"), git("merge", "--no-ff", "pull")
    git("clone", "--depth", steps[0]["with"]["fetch-depth"], Path.cwd().as_uri(), tmp_path / "runner")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path / "runner", "env": os.environ | {"PATH": path, "GITHUB_STEP_SUMMARY": "summary"}}
    quick = compare.replace("--seconds 10", "--seconds 0.1 --warmup 0 --max-runs 3")
    assert [subprocess.run(["bash", "-ec", each], **options).returncode for each in (quick, post)] == [1, 0]
    assert (tmp_path / "runner/summary").read_text().startswith("### Against base: this pull request is slower by 20%")


def test_what_git_cannot_give_is_refused_with_the_remedy(capsys, repository, tmp_path, monkeypatch):
    def refusal(*arguments):
        done = call(capsys, *arguments, *JOB)
        assert (done.status, done.err.count("\n")) == (2, 1)
        return done.err

    git("tag", "old", commit())
    commit(), commit()
    git("branch", "other", git("commit-tree", "-p", repository, "-m", "other", "HEAD^{tree}"))
    assert "no commit 'mian'" in refusal("compare", "--rev", "mian")
    assert "earlier commit" in refusal("bisect", "--git", "--good", "HEAD", "--bad", "old")
    assert f"parted at {repository[:12]}" in refusal("bisect", "--git", "--good", "other")
    git("clone", "--depth", 1, Path.cwd().as_uri(), tmp_path / "shallow")
    monkeypatch.chdir(tmp_path / "shallow")
    assert "--unshallow" in refusal("compare", "--rev", "HEAD~")
    git("fetch", "--depth", 1, "origin", "tag", "old")
    assert "--unshallow" in refusal("bisect", "--git", "--good", "old")
    assert medians(call(capsys, "compare", "--rev", "old", *ONCE, "--json", *JOB)) == [100, 100]
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.chdir(tmp_path)
    assert "inside the project's git checkout" in refusal("compare", "--rev", "HEAD")
