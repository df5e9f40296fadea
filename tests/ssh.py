"""The real OpenSSH and rsync clients, set up by `jobs ssh-config`."""

from harness import PATIENCE_S


class Ssh:
    """OpenSSH refuses a uid with no passwd entry, so it runs as root once the daemon is up."""

    def __init__(self, machine):
        self.machine = machine
        self.config = machine.write("config", machine.run("jobs", "ssh-config").stdout)

    def spawn(self, program, *words):
        options = ["-e", f"ssh -F {self.config}"] if program == "rsync" else ["-F", self.config]
        return self.machine.spawn_program(program, *options, *words, user=0)

    def __call__(self, *words, code=0, input=b""):
        process = self.spawn(*words)
        out, err = process.communicate(input, timeout=PATIENCE_S)
        assert process.returncode == code, (process.returncode, out[-2000:], err[-2000:])
        return out, err
