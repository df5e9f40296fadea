"""Jobs that are made again from another's record: `jobs rerun`."""

from collections.abc import Sequence
from dataclasses import replace

from cosmic.protocol.errors import Conflict, Invalid
from cosmicd.model.config import placeholders
from cosmicd.model.config.job_config import JobConfig
from cosmicd.model.job import Dependency, Job, Spec


def in_environment_of(first: Job, spec: Spec, config: JobConfig) -> Spec:
    """Return `spec` with the first job's environment, except for what the config replaces."""
    original = first.spec
    has_dockerfile = config.recipe and config.recipe.tool == "dockerfile"
    if config.source or has_dockerfile:
        return spec
    if original.source and (config.image or config.recipe or config.requirements):
        return spec
    if not (config.recipe or config.requirements):
        is_replaced = config.image and original.recipe and original.recipe.tool == "dockerfile"
        recipe = None if is_replaced else original.recipe
        spec = replace(spec, requirements=original.requirements, recipe=recipe)
    elif (
        original.recipe
        and original.recipe.tool == "dockerfile"
        and not (config.image or config.recipe)
    ):
        spec = replace(spec, recipe=original.recipe)
    if config.image:
        return spec
    spec = replace(spec, image=original.image, saved_template=original.saved_template)
    if config.recipe or config.requirements:
        return spec
    if reuses_image_of(first, config):
        return spec
    if not original.source:
        raise Conflict(f"{first.name} was imported with its disk. Add --from {first.name}.")
    if not first.snapshot:
        raise Conflict(
            f"{first.name} has no snapshot. Give --from JOB or --image, to run in an environment "
            "as it is now."
        )
    workspace = config.workspace or original.workspace
    return replace(spec, source=original.source, workspace=workspace, snapshot_of=first.id)


def reuses_image_of(first: Job, config: JobConfig) -> bool:
    """Return whether a rerun with this config runs in the exact image of the first job."""
    names_environment = config.source or config.image or config.recipe or config.requirements
    return not (names_environment or first.spec.source or first.snapshot)


def check_files_are_known(first: Job, same_files: bool) -> None:
    if first.spec.shares_workspace and same_files:
        raise Conflict(
            f"{first.name} ran in the live /workspace of another job, so the files that it began "
            "with were not kept. Say which to use: --workspace copy for that /workspace as it is "
            "now, --workspace live to share it again, or --workspace upload for this folder."
        )


def under_names_of(first: Job, after: Sequence[Dependency]) -> tuple[Dependency, ...]:
    """Return the dependencies under the names that they had for the first job.

    An input is then mounted at the same path, even if its job has been renamed since.
    """
    names = {dependency.job_id: dependency.name for dependency in first.dependencies}
    return tuple(replace(new, name=names.get(new.job_id, new.name)) for new in after)


def with_template_of(first: Job, config: JobConfig) -> JobConfig:
    """Add what a client is not shown: credentials, and a sweep's command with {NAME} in it."""
    if not (config.command or first.spec.command):
        raise Invalid(f"{first.name} has no command to run again. Add one: -- COMMAND.")
    if not config.sweep:
        hidden = first.spec.credentials.items()
        credentials = {name: value for name, value in hidden if name not in config.secrets}
        return config.model_copy(update={"env": credentials | config.env})
    original = first.spec.template or first.spec
    changed = {
        "command": config.command or list(original.command),
        "env": original.env | config.env,
    }
    return config.model_copy(update=changed)


def with_parameters_of(first: Job, spec: Spec) -> Spec:
    """Fill the first job's sweep parameters into whatever is new in the command and variables."""
    original = first.spec
    command = () if spec.command == original.command else spec.command
    env = {name: text for name, text in spec.env.items() if original.env.get(name) != text}
    if command and not placeholders.names_in([*command, *env.values()]) & set(original.parameters):
        return spec
    command, env = placeholders.filled_in(command, env, original.parameters)
    return replace(
        spec, command=command or spec.command, env=spec.env | env, parameters=original.parameters
    )
