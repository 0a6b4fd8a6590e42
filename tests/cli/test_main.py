import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support.commands import EXAMPLES
from tests.support.manifests import node, pod, taint
from trimtab.cli.main import group

COMMAND = [sys.executable, "-m", "trimtab"]


def test_help_for_every_command_imports_neither_the_engine_nor_the_network():
    script = """if True:
        import sys
        from trimtab.cli.main import group
        for name in group.list_commands(None):
            group([name, "--help"], standalone_mode=False)
        sys.exit(" ".join({"numpy", "aiohttp", "rich", "yaml"} & sys.modules.keys()) or 0)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("Usage:") == len(group.list_commands(None))


def test_it_tells_its_version(trimtab):
    assert trimtab.run("--version").stdout.startswith("trimtab 0.")


def test_a_misspelt_command_gets_a_suggestion(trimtab):
    assert "did you mean 'explain'?" in trimtab.refusal("explian")


@pytest.mark.parametrize(("typed", "offered"), [("ex", "plain,explain"), ("plan --dr", "plain,--drain")])
def test_the_shell_completes_commands_and_flags(typed, offered):
    env = {
        "_TRIMTAB_COMPLETE": "bash_complete",
        "COMP_WORDS": f"trimtab {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert subprocess.run(COMMAND, env=os.environ | env, capture_output=True, text=True).stdout.split() == [offered]


def test_bad_input_is_one_line_and_status_2(trimtab):
    assert (
        trimtab.refusal("plan", "-f", "absent.yaml") == "Error: absent.yaml: can't read it: No such file or directory\n"
    )


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "plan", "-f", EXAMPLES / "cluster.yaml"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_is_quiet(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    process = subprocess.Popen([*COMMAND, "plan", "-f", pipe], stderr=subprocess.PIPE)
    signal.signal(signal.SIGINT, inherited)
    with process, pipe.open("w"):
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"")


@pytest.mark.parametrize("output", ["table", "json"])
def test_output_survives_an_ascii_locale(trimtab, output):
    words = ["plan", "-f", trimtab.file([node("n"), pod("café")]), "-o", output]
    env = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    shown = subprocess.run([*COMMAND, *words], env=os.environ | env, capture_output=True, check=True).stdout.decode()
    assert "default/caf" in shown if output == "table" else json.loads(shown)["bindings"][0]["pod"] == "default/café"


def test_labels_and_taints_stay_text(trimtab):
    shown = trimtab.run("explain", "-f", [node("n", taints=[taint("[red]k", value="\x1b[2J\n")]), pod("p")]).stdout
    assert "has the taint [red]k=\\x1b[2J\\n:NoSchedule" in shown
    assert "\x1b" not in shown
