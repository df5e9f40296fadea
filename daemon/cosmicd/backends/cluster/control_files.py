"""A job's control folder on a cluster: what every back end gives, and what only these need."""

import hashlib
import shlex

from cosmic import paths
from cosmicd.backends import client_bundle
from cosmicd.backends.control_files import USER_BASE, control_files
from cosmicd.backends.interface.launch import Launch
from cosmicd.guest.paths import CONTROL_DIR
from cosmicd.guest.scripts import script_text

COMMAND = "bin/cosmicac"
LAYERS_DIR = "/.cosmic-layers"
_USER_PIP = script_text("build/usercustomize.py").encode()
_INSTALL = script_text("build/install_requirements.sh")
# The container makes that mark where its whole disk lasts, and pip's own folder is not yet in use.
_PIP_FOLDER = f"""[ -e {CONTROL_DIR}/pip-on-disk ] ||
    export PYTHONUSERBASE={USER_BASE} PATH="{USER_BASE}/bin:$PATH"
"""


def has_pip_on_node(launch: Launch) -> bool:
    """What is unpacked anew at each start need not take up lasting storage."""
    return bool(launch.environment.pip_layer) and not launch.stays_up


def cluster_control_files(launch: Launch) -> dict[str, bytes]:
    files, asked = control_files(launch), launch.environment
    own = " ".join(map(shlex.quote, asked.variables))
    first = f'[ "$COSMIC_JOB_ID" ] || export {own}\n' if own else ""
    files["env"] = first.encode() + files["env"] + _PIP_FOLDER.encode()
    files["python/usercustomize.py"] = _USER_PIP
    files |= {COMMAND: client_bundle.COMMAND, paths.JOB_KEY.name: launch.command.job_key.encode()}
    settings = {"is_shared": "" if has_pip_on_node(launch) else "yes"}
    if asked.pip_layer:
        settings["layer"] = f"{LAYERS_DIR}/{asked.pip_layer.name}"
    if asked.requirements:
        files["requirements.txt"] = listed = "\n".join(asked.requirements).encode()
        settings["digest"] = hashlib.sha256(listed).hexdigest()[:12]
    if asked.pip_layer or asked.requirements:
        head = " ".join(
            f"{name}={settings.get(name, '')}" for name in ("is_shared", "layer", "digest")
        )
        files["install.sh"] = f"{head}\n{_INSTALL}".encode()
    return files
