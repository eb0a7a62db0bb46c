import subprocess

import pytest

from terafit.deploy.emr.wheel import zip_wheel
from tests.conftest import ROOT
from tests.deploy.emr.account import TOOLS, write_script

SCRIPT = ROOT / "emr_bootstrap" / "bootstrap.sh"


def small_wheel(name, version, code, extra_metadata="", entry_points=""):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": code,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{extra_metadata}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": entry_points,
    }
    content = zip_wheel({path: text.encode() for path, text in files.items()}, f"{info}/RECORD")
    return f"{name}-{version}-py3-none-any.whl", content


def small_terafit(word):
    """The action treats any wheel alike; test_end_to_end.py gives it the real one."""
    code = f"import helper\ndef main(): print({word!r}, helper.version)"
    return small_wheel(
        "terafit", 1, code, "Requires-Dist: helper\n", "[console_scripts]\nterafit=terafit:main"
    )


def snapshot(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*") if path.name != "lock"}


def test_shellcheck_finds_nothing():
    subprocess.run([TOOLS / "shellcheck", "--severity=style", SCRIPT], check=True)


def test_it_installs_once_for_all_users_and_again_only_for_a_new_wheel(s3, node):
    for version in (1, 2):
        name, content = small_wheel("helper", version, f"version = {version}")
        s3.put(f"wheel house/{name}", content)
    prefix = node.folder / "a folder"
    command = [
        *("sh", "-c", 'umask 077; exec "$@"', "sh", SCRIPT, s3.put(*small_terafit("first"))),
        *("--prefix", prefix, "--wheelhouse", s3.uri("wheel house"), "--pin", "helper==1"),
        *("--shutdown-after", "90", "--report", s3.uri("report")),
    ]
    together = [node.start(*command) for _ in range(2)]
    outputs = [process.communicate()[0] for process in together]
    assert sorted("already installed" in output for output in outputs) == [False, True], outputs
    assert node.run(prefix / "venv/bin/terafit").stdout == "first 1\n"
    assert all(path.stat().st_mode & 0o004 for path in [prefix, *prefix.rglob("*")])

    before = snapshot(node.folder / "a folder")
    assert node.run(*command).returncode == 0
    assert snapshot(node.folder / "a folder") == before

    s3.put(*small_terafit("second"))
    assert node.run(*command).returncode == 0
    assert node.run(prefix / "venv/bin/terafit").stdout == "second 1\n"

    assert [call.split()[:3] for call in node.sudo_calls()] == [["shutdown", "-h", "+90"]]
    assert not [*(node.folder / "home").iterdir(), *(node.folder / "tmp").iterdir(), *s3.keys("report")]


def test_an_extra_is_installed_on_request(s3, node):
    name, content = small_wheel("helper", 1, "version = 1")
    s3.put(f"wheels/{name}", content)
    wheel = small_wheel(
        "terafit",
        1,
        "",
        'Provides-Extra: lakes\nRequires-Dist: helper; extra == "lakes"\n',
        "[console_scripts]\nterafit=builtins:print",
    )
    command = SCRIPT, s3.put(*wheel), "--prefix", node.folder / "opt", "--wheelhouse", s3.uri("wheels")
    for flags in (), ("--extra", "lakes"):
        assert node.run(*command, *flags).returncode == 0
        assert bool(node.run(node.folder / "opt/venv/bin/python", "-c", "import helper").returncode) != bool(
            flags
        )


def test_a_failed_install_reports_its_cause_and_does_not_count_as_done(s3, node):
    wheel = s3.put(*small_terafit("first"))
    assert node.run(SCRIPT, wheel, "--prefix", node.prefix, "--report", s3.uri("report")).returncode == 1
    assert b"No matching distribution found for helper" in s3.get("report")
    assert b"need --wheelhouse" in s3.get("report")
    assert not (node.prefix / "venv" / "installed").exists()
    assert node.sudo_calls() == []


def test_an_old_python_is_named_after_the_shutdown_is_set(node):
    write_script(node.folder / "bin" / "python3.11", "exit 1")
    done = node.run(SCRIPT, "t.whl", "--prefix", node.prefix, "--shutdown-after", "5")
    assert (done.returncode, len(node.sudo_calls())) == (1, 1)
    assert "emr-7.1.0" in done.stdout


@pytest.mark.parametrize(
    "arguments",
    [[], ["t.tgz"], ["t.whl", "--pin"], ["t.whl", "--what", "1"], ["t.whl", "--shutdown-after", "0"]],
)
def test_wrong_arguments_get_the_usage(node, arguments):
    done = node.run(SCRIPT, "--prefix", node.prefix, *arguments)
    assert (done.returncode, done.stdout[:6], node.prefix.exists()) == (2, "usage:", False)
