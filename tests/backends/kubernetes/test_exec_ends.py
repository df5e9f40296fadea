"""How a command in a pod ends. Kubernetes reports a lost connection to a node as success."""

import asyncio
import json
import subprocess

import pytest

from cosmic.protocol.errors import Unavailable
from cosmicd.backends.kubernetes.access.end_marks import MarkReader
from cosmicd.backends.kubernetes.access.process import PodProcess
from cosmicd.guest.scripts import script_text

SUCCESS = b"\3" + json.dumps({"status": "Success"}).encode()


def exited(code):
    cause = {"reason": "ExitCode", "message": str(code)}
    return b"\3" + json.dumps({"status": "Failure", "details": {"causes": [cause]}}).encode()


class Link:
    """An exec websocket that gives these messages."""

    def __init__(self, messages):
        self.messages, self.sent = messages, []

    async def recv(self, decode):
        await asyncio.sleep(0)
        return self.messages.pop(0)

    async def send(self, message):
        self.sent.append(message)


def end_of(mark, status):
    """Return the exit code of a command that ends so, and what the daemon sent to it."""

    async def run():
        marks = MarkReader()
        stderr = [b"\2\0" + marks.word.encode() + mark] if mark else []
        link = Link([b"\1some output", *stderr, status])
        return await PodProcess(None, "pod", "job", link, marks).wait(), link.sent

    return asyncio.run(run())


@pytest.mark.parametrize("mark", [None, b"000i", b"003i"])
def test_the_word_success_from_kubernetes_is_a_cut_connection(mark):
    with pytest.raises(Unavailable, match="was cut"):
        end_of(mark, SUCCESS)


def test_the_exit_code_is_the_marks_or_else_that_of_the_killed_script():
    assert end_of(b"000i", exited(1)) == (0, [b"\xff\0"])
    assert end_of(b"143n", exited(1)) == (143, [])
    assert end_of(None, exited(137)) == (137, [])


@pytest.mark.parametrize("code", [0, 255])
def test_the_script_outlasts_its_stdin_and_never_exits_0(code):
    command = ["sh", "-c", f'read -r line; echo "$line"; exit {code}']
    argv = ["sh", "-c", script_text("kubernetes/exec.sh"), "cosmicac", "word", *command]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(argv, **pipes) as script:
        script.stdin.write(b"\nfor the command\n")
        script.stdin.flush()
        assert script.stderr.read(9) == b"\0word%03di" % code
        # This is more than a pipe holds, so it would fail if the script had gone.
        script.stdin.write(bytes(1 << 20))
        script.stdin.close()
        assert script.stdout.read() == b"%d\nfor the command\n" % script.pid
        assert script.wait() == 1
