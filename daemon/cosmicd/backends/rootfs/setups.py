"""What a build runs, on any back end: a setup.sh, with its files and variables."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cosmicd.backends.control_files import environment_script
from cosmicd.backends.interface.launch import Launch
from cosmicd.guest.paths import WORKSPACE
from cosmicd.guest.scripts import script_text
from cosmicd.model.job import Mount, Recipe

RECIPE_DIR = "/tmp/template"
RUN_SETUP = f". {RECIPE_DIR}/env; /bin/sh {RECIPE_DIR}/setup.sh"
_INSTALL = script_text("build/build_environment.sh").encode()
# Other variables, such as a sweep's, reach the build but do not call for another.
_SHAPES_A_BUILD = re.compile(
    r"(?:PIP|UV|CONDA|MAMBA|CMAKE|SETUPTOOLS|DS_BUILD|FORCE|FLASH_ATTENTION|NVTE)_\w+"
    r"|\w*FLAGS|CC|CXX|PATH|CUDA_HOME|TORCH_CUDA_ARCH_LIST"
)


@dataclass(frozen=True)
class Setup:
    title: str
    files: Mapping[str, bytes]
    key: object
    """All but those files and the base that the result depends on."""
    env: Mapping[str, str]
    mounts: Sequence[Mount]
    is_owners: bool

    @property
    def files_and_variables(self) -> dict[str, bytes]:
        """Variables go in a file, since those of a container's config would be kept with it."""
        return {**self.files, "env": environment_script(self.env).encode()}

    @property
    def is_plain_list(self) -> bool:
        return self.is_owners and "requirements.txt" in self.files

    @property
    def has_own_files(self) -> bool:
        """Whether the recipe's files are to be in the workspace."""
        return self.is_owners and "file" in self.files


def of_template(
    name: str, files: Mapping[str, bytes], site_env: Mapping[str, str], site_mounts: Sequence[Mount]
) -> Setup:
    """Users share the result, so its build sees nothing of the job's."""
    return Setup(f"Building {name}", files, None, site_env, site_mounts, is_owners=False)


def of_install(launch: Launch, recipe: Recipe | None) -> Setup:
    """With no recipe, the job's requirements. The tool sees what it would in the job."""
    files, env, listed = {"setup.sh": _INSTALL}, launch.command.env, launch.environment.requirements
    if recipe:
        files |= {"tool": recipe.tool.encode(), "file": recipe.file.encode()}
    else:
        # The order matters: --index-url drops each --extra-index-url before it.
        files |= {"tool": b"list", "requirements.txt": "\n".join(listed).encode()}
    named = recipe.variables if recipe else re.findall(r"\$\{(\w+)\}", "\n".join(listed))
    shaping = {k: v for k, v in env.items() if k in named or _SHAPES_A_BUILD.fullmatch(k)}
    key = launch.owner, recipe and recipe.inputs, sorted(shaping.items())
    # The build gets the recipe's own files there, and must not write among the user's.
    mounts = [each for each in launch.mounts if each.target != WORKSPACE or not recipe]
    title = f"Installing {recipe.file if recipe else 'requirements'}"
    return Setup(title, files, key, env | launch.command.secrets, mounts, is_owners=True)
