"""Environments, indexes and `hotloop bisect`, on wheels that the tests build."""

import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from command_line import call
from results import keys, stored
from wheels import build_toy, build_wheel, serve_index

from hotloop.compare.environments import pip_settings
from hotloop.compare.environments.builder import Builder, cache_folder, split_specs
from hotloop.compare.environments.installer import Installer, InstallError
from hotloop.measure.text import redact

pytest.importorskip("uv")
pytest.importorskip("scipy")
pytestmark = pytest.mark.slow
TOY = "--", "python", "-m", "toy"
ONCE = "--max-runs", "1", "--warmup", "0"


@pytest.fixture(autouse=True)
def wheels(tmp_path, monkeypatch):
    """A folder of wheels as the only source, with none of the user's settings or caches."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "PYTHONDONT"))]:
        monkeypatch.delenv(name)
    folder = tmp_path / "wheels"
    folder.mkdir()
    monkeypatch.chdir(tmp_path)
    for name in ("HOTLOOP_CACHE_DIR", "UV_CACHE_DIR", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return folder


def rate_in(spec, **options):
    with Builder(**options) as builder:
        environment = builder.build(str(spec))
        return int(subprocess.check_output([environment.folder / "bin/python", "-m", "toy"]).split()[0])


def test_one_command_runs_in_each_environment(capsys, wheels):
    code = (
        "import helper, lone, importlib.util as u; assert not u.find_spec('hotloop'); print(helper.RATE, 'samples/sec')"
    )
    for version, rate in (("1.0", 100), ("2.0", 50)):
        build_wheel(wheels, "toy", version, {"toy.py": code}, requires=[f"helper=={version}"])
        build_wheel(wheels, "helper", version, {"helper.py": f"RATE = {rate}"})
    build_wheel(wheels, "lone", "1", {"lone.py": ""}, requires=["unpublished"])
    build_wheel(wheels, "extra", "1", {"extra.py": ""})
    options = "--with", "extra", "--no-deps", "lone", "--json"
    done = call(capsys, "compare", "--env", "toy==1.0", "--env", "toy == 2.0", *options, *TOY)
    assert (done.status, done.json["warnings"]) == (1, [])
    assert done.json["package_differences"] == {"helper": ["1.0", "2.0"], "toy": ["1.0", "2.0"]}
    assert set(done.json["variants"][0]["packages"]) == {"python", "toy", "helper", "lone", "extra"}


def test_python_3_7_can_be_measured_and_profiled(capsys, wheels):
    try:
        Installer("3.7")
    except InstallError:
        pytest.skip("no Python 3.7")
    for version, seconds in (("1", 0), ("2", 0.1)):
        build_wheel(wheels, "toy", version, {"toy.py": f"import time\ndef work(): time.sleep({seconds})\nwork()"})
    options = "--python", "3.7", "--explain", "--json", *ONCE
    result = call(capsys, "compare", "--env", "toy==1", "--env", "toy==2", *options, *TOY).json
    assert result["variants"][0]["packages"]["python"].startswith("3.7.")
    assert "work" in [each["function"] for each in result["explanations"][0]["functions"]]


def test_methods_line_up_in_profiles_from_two_pythons(capsys):
    try:
        old = Installer("3.7").python
    except InstallError:
        pytest.skip("no Python 3.7")
    Path("job.py").write_text(
        "import sys, time\nclass Job:\n def work(_): time.sleep(float(sys.argv[1]))\nJob().work()"
    )
    runs = "--run", f"{old} job.py 0", "--run", f"{sys.executable} job.py 0.2"
    result = call(capsys, "compare", *runs, "--explain", "--json", *ONCE).json
    assert {each["function"]: each["calls"] for each in result["explanations"][0]["functions"]}["work"] == [1, 1]
    assert result["package_differences"]["python"][0].startswith("3.7.")


def test_two_distributions_may_not_write_the_same_files(capsys, wheels):
    build_wheel(wheels, "toy", "1", {"toy.py": "", "space/__init__.py": "", "README.md": "toy"})
    build_wheel(wheels, "toy_mkl", "2", {"toy.py": "MKL = True"})
    build_wheel(wheels, "friend", "1", {"space/__init__.py": "", "README.md": "friend"})
    arguments = "compare", "--env", "toy friend", "--env", "toy toy-mkl", *ONCE
    done = call(capsys, *arguments, *TOY)
    assert (done.status, done.out) == (2, "")
    assert "toy 1 and toy-mkl 2 write the same files (toy.py)" in done.err
    assert "write the same files" in call(capsys, *arguments, "--allow-shared-files", *TOY).out


def test_a_command_that_would_miss_the_environment_is_caught(capsys, wheels):
    build_toy(wheels, "1", 100), build_toy(wheels, "2", 50)
    arguments = "compare", "--env", "toy==1", "--env", "toy==2", *ONCE
    assert "outside the environment" in call(capsys, *arguments, "--", sys.executable, "-m", "toy").err
    Path("toy.py").touch()
    assert "in place of the installed toy" in call(capsys, *arguments, *TOY).out


@pytest.mark.parametrize(("program", "said"), [("shims/toy", "outside the environment"), ("bin/uv", "of its own")])
def test_a_launcher_that_picks_its_own_python_is_caught(capsys, wheels, program, said):
    build_toy(wheels, "1", 100), build_toy(wheels, "2", 50)
    Path(program).parent.mkdir()
    Path(program).write_text("#!/bin/sh\nexport PYENV_ROOT=/opt/pyenv\n")
    Path(program).chmod(0o755)
    done = call(capsys, "compare", "--env", "toy==1", "--env", "toy==2", *ONCE, "--", program)
    assert said in done.out + done.err


def test_an_environment_is_reused_only_if_it_was_finished(wheels, monkeypatch):
    build_toy(wheels, "1", 100)
    folder = Builder().build("toy").folder
    (folder / "witness").touch()
    assert (Builder().build("toy").folder / "witness").exists()
    with monkeypatch.context() as killed:
        killed.setattr(Installer, "install", lambda *_: sys.exit())
        killed.setattr("shutil.rmtree", lambda *_, **__: None)
        killed.setattr(Installer, "create", lambda *_: None)
        with pytest.raises(SystemExit):
            Builder(rebuild=True).build("toy")
    assert not (Builder().build("toy").folder / "witness").exists()


@pytest.mark.parametrize("source", ["folder", "path", "index"])
def test_a_rebuilt_wheel_is_never_served_stale(wheels, monkeypatch, source):
    wheel = build_toy(wheels, "1", 100)
    if source == "index":
        with serve_index(wheels):
            monkeypatch.setenv("UV_DEFAULT_INDEX", (wheels / "simple").as_uri())
            monkeypatch.delenv("PIP_FIND_LINKS")
    spec = wheel if source == "path" else "toy==1"
    assert rate_in(spec) == 100
    build_toy(wheels, "1", 200)
    assert rate_in(spec) == 200
    assert not list(cache_folder().glob("once-*"))


@pytest.mark.parametrize("setting", ["UV_CONSTRAINT", "UV_OVERRIDE", "included", "uv.toml"])
def test_the_cache_obeys_uvs_constraints_and_overrides_and_each_edit_of_them(wheels, monkeypatch, setting):
    build_wheel(wheels, "toy", "1", {}, requires=["helper"])
    for version in "123":
        build_wheel(wheels, "helper", version, {})
    found = [Builder().build("toy").packages["helper"].version]
    Path("outer.txt").write_text("-c pins.txt\n")
    for version in "12":
        Path("pins.txt").write_text(f"helper=={version}\n")
        if setting == "uv.toml":
            Path(setting).write_text(f'constraint-dependencies = ["helper=={version}"]\n')
        else:
            monkeypatch.setenv(*(("UV_CONSTRAINT", "outer.txt") if setting == "included" else (setting, "pins.txt")))
        found.append(Builder().build("toy").packages["helper"].version)
    assert found == ["3", "1", "2"]


@pytest.mark.parametrize(("name", "value"), [("UV_EXCLUDE_NEWER", "2020-01-01"), ("UV_TORCH_BACKEND", "cpu")])
def test_other_settings_of_uv_get_an_environment_of_their_own(monkeypatch, name, value):
    before = Builder().build("").folder
    monkeypatch.setenv(name, value)
    assert before != Builder().build("").folder == Builder().build("").folder


def test_bytecode_is_compiled_where_runs_may_not_write_it(wheels, monkeypatch):
    build_toy(wheels, "1", 100)
    Builder().build("toy")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    assert list(Builder().build("toy").folder.glob("lib/*/site-packages/__pycache__/toy.*.pyc"))


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("https://token@host/simple", "https://****@host/simple"),
        ("https://me:p@ss/word@host/x?sig=1", "https://****@host/x?****"),
        ("git+https://host:8443/repo@v1", "git+https://host:8443/repo@v1"),
    ],
)
def test_only_the_secrets_of_an_address_are_hidden(address, shown):
    assert redact(f"from {address} (404)") == f"from {shown} (404)"


def test_two_builds_of_one_version_are_told_apart(capsys, tmp_path):
    old, new = build_toy(tmp_path / "old", "1", 100), build_toy(tmp_path / "new", "1", 50)
    result = call(capsys, "compare", "--env", old, "--env", new, *ONCE, "--json", *TOY).json
    assert result["package_differences"] == {"toy": ["1 (build 1)", "1 (build 2)"]}


@pytest.mark.parametrize("setting", ["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "pip.conf", "uv.toml"])
def test_the_index_is_the_one_that_pip_or_uv_is_set_to(wheels, monkeypatch, setting):
    for version in ("1.0", "1.1", "1.2", "1.3rc1", "1.3", "1.10", "2.0"):
        build_toy(wheels, version, 7)
    monkeypatch.delenv("PIP_FIND_LINKS")
    with serve_index(wheels, login="me:s3cret", attributes={"1.2": "data-yanked"}) as address:
        if "pip" in setting.lower():
            monkeypatch.delenv("PIP_NO_INDEX")
        if setting == "pip.conf":
            Path(setting).write_text(f"[global]\nindex_url = {address}\n[install]\nextra-index-url = {address}\n")
            monkeypatch.setenv("PIP_CONFIG_FILE", setting)
        elif setting == "uv.toml":
            Path(setting).write_text(f'[[index]]\nurl = "{address}"\ndefault = true\n')
        else:
            monkeypatch.setenv(setting, address)
        assert list(Installer().releases("toy", "1.0", "2.0")) == ["1.10", "1.3", "1.1"]
        assert list(Installer().releases("toy", "1.1", "1.10", prereleases=True)) == ["1.3", "1.3rc1"]
        assert rate_in("toy==1.1") == 7


@pytest.mark.parametrize("read", [pip_settings.read, pip_settings.from_files])
def test_pips_settings_are_read_as_pip_reads_them(tmp_path, monkeypatch, read):
    if not any(metadata.distributions(name="pip")):  # importing pip would break setuptools, which Inductor needs
        pytest.skip("needs pip")
    monkeypatch.delenv("PIP_CONFIG_FILE")
    for place, text in (
        (
            "xdg_config_dirs",
            "[global]\nindex-url=system\ntrusted-host=system\nextra-index-url=system\n[install]\nproxy=install",
        ),
        ("xdg_config_home", "[global]\nindex_url=user%20\nproxy=global\nfind-links=user\nextra-index-url="),
    ):
        (tmp_path / place / "pip").mkdir(parents=True)
        (tmp_path / place / "pip/pip.conf").write_text(text)
    code = (
        "from pip._internal.commands import create_command; o = create_command('install').parse_args([])[0];"
        "print(o.index_url, *o.trusted_hosts, o.proxy, *o.find_links, *o.extra_index_urls)"
    )
    found, names = read(), ("index-url", "trusted-host", "proxy", "find-links", "extra-index-url")
    ours = [found[name] for name in names if name in found]
    assert ours == subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_credentials_are_never_shown(capsys, wheels, monkeypatch, tmp_path):
    pytest.importorskip("matplotlib")
    wheel = build_toy(wheels, "1", 100)
    monkeypatch.delenv("PIP_NO_INDEX"), monkeypatch.delenv("PIP_FIND_LINKS")
    with serve_index(wheels, login="me:s3cret") as address:
        monkeypatch.setenv("PIP_INDEX_URL", address)
        direct = f"toy @ {address.removesuffix('simple')}{wheel.name}"
        missing = call(
            capsys, "compare", "--env", direct.replace("toy-1", "toy-9") + "?key=s3cret", "--env", "toy", *TOY
        )
        done = call(capsys, "compare", "--env", "toy", "--env", direct, *ONCE, "--json", "--report", "r.html", *TOY)
    assert (missing.status, done.status, "toy-9" in missing.err) == (2, 3, True)
    assert "s3cret" not in f"{missing}{done}{Path('r.html').read_text()}{os.listdir(cache_folder())}"


def test_a_file_that_is_no_python_is_refused():
    Path("job.py").touch()
    with pytest.raises(InstallError, match=r"no Python 'job\.py'"):
        Installer("job.py")
    assert Installer(sys.executable).python == sys.executable


def test_specs_are_split_unless_they_are_one():
    assert split_specs("toy >= 1, < 2") == ["toy >= 1, < 2"]
    assert split_specs("toy==1 'numpy < 2' -r more.txt") == ["toy==1", "numpy < 2", "-r", "more.txt"]
    with pytest.raises(ValueError, match="no package"):
        split_specs("toy --system")


def test_a_bare_name_that_is_also_a_project_here_is_not_fetched_from_the_index():
    Path("old").mkdir()
    Path("old/pyproject.toml").touch()
    with pytest.raises(ValueError, match=r"Write \./old"):
        split_specs("old")
    assert split_specs("./old") == ["./old"]


def test_bisect_finds_the_first_slow_release_on_an_index(capsys, wheels, monkeypatch):
    for version, rate in (("1.0", 100), ("1.1", 100), ("1.2rc1", 50), ("1.5", 50), ("1.10", 50)):
        build_toy(wheels, version, rate)
    build_toy(wheels, "1.2", 50, tag="py3-none-win_amd64")
    build_toy(wheels, "1.3", 50, python=">=4")
    build_wheel(wheels, "toy", "1.4", {"toy.py": "raise SystemExit('broken')"})
    monkeypatch.delenv("PIP_NO_INDEX"), monkeypatch.delenv("PIP_FIND_LINKS")
    with serve_index(wheels, attributes={"1.3": 'data-requires-python="&gt;=4"'}) as address:
        monkeypatch.setenv("PIP_INDEX_URL", address)
        done = call(capsys, "bisect", "toy", "--good", "1.0", "--bad", "1.10", "--json", *TOY)
    assert (done.status, done.json["last_fast"], done.json["first_slow"]) == (0, "1.1", "1.5")
    assert done.json["skipped_between"] == ["1.2", "1.3", "1.4"]
    assert done.json["confirmation"]["comparisons"][0]["verdict"] == "slower"


def test_a_projects_settings_for_uv_hide_no_release_and_lose_no_file(wheels):
    for version in "1234":
        build_toy(wheels, version, 100)
    Path("uv.toml").write_text('[pip]\noutput-file = "requirements.txt"\nresolution = "lowest"\n')
    Path("requirements.txt").write_text("precious==1\n")
    assert list(Installer().releases("toy", "1", "4")) == ["3", "2"]
    assert Path("requirements.txt").read_text() == "precious==1\n"


def test_an_index_that_refuses_is_not_taken_for_one_without_releases(wheels, monkeypatch):
    for version in "123":
        build_toy(wheels, version, 100)
    monkeypatch.delenv("PIP_NO_INDEX"), monkeypatch.delenv("PIP_FIND_LINKS")
    with serve_index(wheels, login="me:s3cret") as address:
        monkeypatch.setenv("PIP_INDEX_URL", address.replace("s3cret", "expired"))
        with pytest.raises(InstallError, match="list the releases") as refusal:
            list(Installer().releases("toy", "1", "3"))
    assert "expired" not in refusal.value.output


def test_a_release_that_was_replaced_does_not_run_under_its_name(capsys, wheels):
    build_toy(wheels, "1", 100), build_toy(wheels, "2", 50)
    done = call(capsys, "compare", "--env", "toy==1", "--env", "toy==2", "--no-deps", "toy==1", *ONCE, *TOY)
    assert (done.status, "toy==2 was asked for, but 1 was installed" in done.err) == (2, True)


def test_the_json_of_bisect_keeps_every_key_of_version_1(capsys, wheels):
    build_toy(wheels, "1", 100)
    build_wheel(wheels, "toy", "2", {"toy.py": "import time; time.sleep(0.05); print('50 samples/sec')"})
    result = call(capsys, "bisect", "toy", "--versions", "1,2", "--explain", "--json", *TOY).json
    assert (result["version"], keys(stored("bisect-v1")) - keys(result)) == (1, set())


@pytest.mark.parametrize(
    ("versions", "status", "said"),
    [
        ("3,2", 0, "toy 3 is the first slow release"),
        ("1,2", 3, "not measurably slower"),
        ("1,4", 2, "does not install"),
    ],
)
def test_bisect_takes_a_list_of_versions(capsys, wheels, versions, status, said):
    for version, rate in (("1", 100), ("2", 100), ("3", 50)):
        build_toy(wheels, version, rate)
    done = call(capsys, "bisect", "toy", "--versions", versions, *TOY)
    assert (done.status, said in done.out) == (status, True)
