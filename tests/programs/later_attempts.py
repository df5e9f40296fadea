"""Play a job's remaining attempts in one container: `later_attempts.py FRAMEWORK PYTHON_ARGS...`.

Importing a framework takes ten times as long as these tests train. So it is imported once, and
each Python that an attempt starts, torchrun's ranks included, is a fork of this process.
"""

import atexit
import os
import runpy
import signal
import subprocess
import sys
import threading
import traceback
from functools import partial
from importlib import import_module

MOST_ATTEMPTS = 5
EVERY_PROCESS = "^python3 later_attempts"


def be_python(arguments, env):
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    os.environ.update(env)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGVTALRM):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    code = 0
    try:
        sys.argv = [each for each in arguments if each not in ("-m", "-u")]
        run = runpy.run_module if "-m" in arguments else runpy.run_path
        run(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        code = ending.code or 0
    except BaseException:
        traceback.print_exc()
        code = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    os._exit(code)


class ForkingPopen(subprocess.Popen):
    def __init__(self, args, **options):
        if args[0] == sys.executable:
            start = partial(be_python, args[1:], options["env"])
            options |= {"preexec_fn": start, "restore_signals": False}
        super().__init__(args, **options)


framework, *arguments = sys.argv[1:]
import_module(framework).Trainer  # noqa: B018
import_module("torch._dynamo")
subprocess.Popen = ForkingPopen
for number in (signal.SIGTERM, signal.SIGVTALRM):
    signal.signal(number, signal.SIG_IGN)
for attempt in range(int(os.environ["COSMIC_ATTEMPT"]), MOST_ATTEMPTS + 1):
    env = {**os.environ, "COSMIC_ATTEMPT": str(attempt), "EVERY_PROCESS": EVERY_PROCESS}
    if (code := ForkingPopen([sys.executable, *arguments], env=env).wait()) == 0:
        break
    # The launcher ends what an attempt leaves behind in the same way.
    subprocess.run(["pkill", "-VTALRM", "-f", EVERY_PROCESS])
sys.exit(code)
