"""Pass this machine's CA bundle, proxies and pip settings on to jobs, for scripts/quickstart.

They go into daemon.toml, so that the user's own jobs get them too. A daemon.toml that the user
wrote or edited is left alone, and then they go into the quickstart's job only.
"""

import argparse
import ast
import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from cosmic.paths import settings_file

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

STOCK_IMAGE = "ubuntu:24.04"
# Not at the image's own path, where a mount would break installs of ca-certificates.
CA_BUNDLE = "/etc/cosmicac/ca-bundle.crt"
CA_VARIABLES = (
    "PIP_CERT",
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
)
# Only where packages come from. Options such as `user` or `require-virtualenv` are about the host.
PIP_LOCATIONS = ("index-url", "extra-index-url", "find-links", "constraint", "client-cert")
PIP_OTHERS = ("no-index", "trusted-host", "proxy", "retries", "timeout", "default-timeout")
MARK = "# Written by scripts/quickstart, which rewrites it until you edit it. "


@dataclass
class Settings:
    """What every job needs to install packages as this machine does."""

    env: dict[str, str] = field(default_factory=dict)
    mounts: dict[str, Path] = field(default_factory=dict)

    def share(self, path: Path) -> None:
        """Mount a host path where it is, so that settings and links that name it still hold."""
        if not any(path.is_relative_to(target) for target in self.mounts):
            self.mounts[str(path)] = path

    def append(self, name: str, value: str) -> None:
        """Add to a variable that holds a list."""
        self.env[name] = f"{self.env.get(name, '')} {value}".strip()

    def mount_list(self) -> list[str]:
        """The mounts as daemon.toml and job.config.json spell them."""
        return [f"{source}:{target}:ro" for target, source in self.mounts.items()]


def say(text: str) -> None:
    print(text, file=sys.stderr)


def pip(*arguments: str) -> str:
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def pip_options() -> dict[str, str]:
    """The options that `pip install` would use here."""
    listed = dict(line.split("=", 1) for line in pip("config", "list").splitlines())
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")
        for key, value in listed.items()
        if key.startswith(section)
    }


def local_path(location: str) -> Path | None:
    """The path that a file name or URL stands for, or None for a remote one."""
    url = urlsplit(location)
    if url.scheme == "file":
        return Path(os.path.abspath(unquote(url.path)))
    return None if url.scheme else Path(os.path.abspath(os.path.expanduser(location)))


def linked_folders(index: Path) -> Iterator[Path]:
    """Where an index on disk keeps its wheels, which is often beside it, not in it."""
    folders = set()
    # A full mirror has too many pages to read, and a sample shows its layout as well.
    for page in islice(index.glob("*/index.html"), 200):
        for link in re.findall(r"""href=["']([^"']+)""", page.read_text(errors="replace")):
            if path := local_path(urljoin(page.as_uri(), link)):
                folders.add(path.parent)
    if len(folders) > 8:
        folders = {Path(os.path.commonpath(list(folders)))}
    yield from sorted(folder for folder in folders if folder.is_dir() and folder != folder.parent)


def reachable_from_jobs(name: str, url: str) -> bool:
    """False, with a notice, for an address that in a container would mean the container itself."""
    host = urlsplit(url if "//" in url else f"//{url}").hostname or ""
    if host in ("localhost", "::1") or host.startswith("127."):
        say(f"warning: {name} is on this machine's loopback, which jobs cannot reach. Left out.")
        return False
    return True


def pass_on_pip(settings: Settings, options: dict[str, str]) -> None:
    for option, value in options.items():
        variable = "PIP_" + option.upper().replace("-", "_")
        if option in PIP_OTHERS:
            if option != "proxy" or reachable_from_jobs("pip's proxy", value):
                settings.env[variable] = value
        elif option in PIP_LOCATIONS:
            for location in value.split():
                path = local_path(location)
                if path is None:
                    if reachable_from_jobs(f"pip's {option}", location):
                        settings.append(variable, location)
                elif path.exists():
                    is_index = option.endswith("index-url")
                    settings.append(variable, path.as_uri() if is_index else str(path))
                    for shared in (path, *linked_folders(path)):
                        settings.share(shared)


def pass_on_network(settings: Settings, options: dict[str, str]) -> None:
    named = [options.get("cert"), *(os.environ.get(name) for name in CA_VARIABLES)]
    for bundle in (*named, "/etc/ssl/certs/ca-certificates.crt"):
        if bundle and os.path.isfile(bundle):
            settings.mounts[CA_BUNDLE] = Path(bundle).absolute()
            settings.env.update(dict.fromkeys(CA_VARIABLES, CA_BUNDLE))
            break
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        value = os.environ.get(name) or os.environ.get(name.upper())
        if value and (name == "no_proxy" or reachable_from_jobs(name, value)):
            settings.env[name] = settings.env[name.upper()] = value


def cpu_torch(python_version: str, *index_options: str) -> str | None:
    """The newest CPU build of torch on offer for that Python."""
    query = ("index", "versions", "torch", "--only-binary", ":all:", "--retries", "1")
    listing = pip(*query, "--timeout", "15", "--python-version", python_version, *index_options)
    found = re.search(r"[\d.]+\+cpu\b", listing)
    return found.group() if found else None


def prefer_cpu_torch(settings: Settings, folder: Path, python_version: str, index: str) -> None:
    """Make plain `pip3 install torch` take a CPU build: PyPI's brings several GB of CUDA."""
    if version := cpu_torch(python_version):
        constraint = folder / "cpu-torch.txt"
        constraint.write_text(f"torch=={version}\n")
        constraint.chmod(0o644)
        target = "/etc/cosmicac/cpu-torch.txt"
        settings.mounts[target] = constraint
        settings.append("PIP_CONSTRAINT", target)
        say(f"No GPU here, so PIP_CONSTRAINT holds jobs to torch {version}.")
    elif cpu_torch(python_version, "--index-url", index):
        # pip ranks 2.0+cpu above 2.0, so offering the index is enough.
        settings.append("PIP_EXTRA_INDEX_URL", index)
        say("No GPU here, so PIP_EXTRA_INDEX_URL gives jobs PyTorch's CPU builds.")
    else:
        say("warning: found no CPU build of torch. The usual one works too, but is several GB.")


def render(settings: Settings, image: str) -> str:
    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    lines = ["# After a change, run `cosmicac daemon stop`. Running jobs are not affected.", ""]
    lines += [f"default_image = {quoted(image)}", "mounts = ["]
    lines += [f"    {quoted(mount)}," for mount in settings.mount_list()]
    lines += ["]", "", "[env]"]
    lines += [f"{name} = {quoted(value)}" for name, value in sorted(settings.env.items())]
    if image != STOCK_IMAGE:
        lines += ["", "[templates.pytorch]", f"base = {quoted(image)}"]
    return sign("\n".join(lines) + "\n")


def sign(body: str) -> str:
    return f"{MARK}({hashlib.sha256(body.encode()).hexdigest()[:8]})\n{body}"


def is_untouched(text: str) -> bool:
    return text == sign(text.partition("\n")[2])


def write_private(path: Path, text: str) -> None:
    # The address of a proxy or an index can hold a password.
    path.touch(mode=0o600)
    path.write_text(text, encoding="utf-8")


def add_to_job(job_file: Path, settings: Settings, users_toml: str) -> None:
    """Give one job those of the settings that the user's daemon.toml leaves open."""
    theirs = tomllib.loads(users_toml)
    taken = {part for mount in theirs.get("mounts", []) for part in mount.split(":")[1:2]}
    job = json.loads(job_file.read_bytes())
    job["env"] = {k: v for k, v in settings.env.items() if k not in theirs.get("env", {})}
    job["mounts"] = [mount for mount in settings.mount_list() if mount.split(":")[1] not in taken]
    job_file.write_text(json.dumps(job, indent=2))


def main() -> None:
    """Write the settings, and print `changed` if the daemon has to read them anew."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job_file", type=Path)
    parser.add_argument("image")
    parser.add_argument("--cpu-torch", nargs=2, metavar=("PYTHON_VERSION", "INDEX"))
    arguments = parser.parse_args()

    path = settings_file()
    folder = path.parent
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    settings, options = Settings(), pip_options()
    pass_on_network(settings, options)
    pass_on_pip(settings, options)
    if arguments.cpu_torch:
        prefer_cpu_torch(settings, folder, *arguments.cpu_torch)

    wanted = render(settings, arguments.image)
    current = path.read_text(encoding="utf-8-sig") if path.exists() else None
    if current is None or is_untouched(current):
        say(f"Jobs get this machine's CA bundle and pip settings from {path}.")
        if current != wanted:
            write_private(path, wanted)
            print("changed")
    else:
        suggestion = folder / "daemon.quickstart.toml"
        write_private(suggestion, wanted.partition("\n")[2])
        try:
            add_to_job(arguments.job_file, settings, current)
        except tomllib.TOMLDecodeError as error:
            sys.exit(f"error: {path} is not valid TOML: {error}\n       Correct it, or remove it.")
        say(f"{path} is yours, so only this job gets the machine's CA bundle and pip settings.")
        say(f"For every job to get them, copy them from {suggestion}.")


if __name__ == "__main__":
    main()
