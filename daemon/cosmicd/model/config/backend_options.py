"""daemon.toml's [docker], [kubernetes] and [slurm] sections, and their parts in a pool."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from cosmicd.model.config.fields import Bytes, Scalar, Seconds, Section, Text

_REPOSITORY = "^(http://)?[A-Za-z0-9_.:-]+(/[a-z0-9._-]+)+$"


class DockerOptions(Section):
    gpu_grant: Literal["auto", "request", "cdi", "runtime"] = "auto"
    ignore_gpu_processes: list[Text] = []
    infiniband: bool = False


class PodOptions(Section):
    node_selector: dict[str, Scalar] = {}
    tolerations: list[dict[str, Any]] = []
    runtime_class: str | None = None
    resources: dict[str, Scalar] = {}
    host_network: bool | None = None
    labels: dict[str, Scalar] = {}
    annotations: dict[str, Scalar] = {}

    def under(self, pool: "PodOptions") -> "PodOptions":
        """Return these options merged with a pool's. The pool's win where both are set."""
        return PodOptions(
            node_selector=self.node_selector | pool.node_selector,
            tolerations=self.tolerations + pool.tolerations,
            runtime_class=self.runtime_class if pool.runtime_class is None else pool.runtime_class,
            resources=self.resources | pool.resources,
            host_network=self.host_network if pool.host_network is None else pool.host_network,
            labels=self.labels | pool.labels,
            annotations=self.annotations | pool.annotations,
        )


class KubernetesOptions(PodOptions):
    kubeconfig: str | None = None
    context: str | None = None
    namespace: str | None = None
    storage_class: str | None = None
    shared_storage_class: str | None = None
    share_volumes: bool = False
    registry: Annotated[str, Field(pattern=_REPOSITORY)] | None = None
    registry_auth_file: Text | None = None
    storage_size: Annotated[Bytes, Field(gt=0)] = 50 << 30
    volume_size: Annotated[Bytes, Field(gt=0)] = 200 << 30
    helper_image: str = "debian:13-slim"
    image_pull_secrets: list[str] = []
    priority_classes: bool = True
    gang_timeout: Annotated[Seconds, Field(gt=0)] = 300
    save_disk_every: Annotated[Seconds, Field(ge=1)] = 600
    cluster_domain: str = "cluster.local"


def _one_line(text: str) -> str:
    if not text.isprintable() or ('"' in text and "'" in text):
        raise ValueError("should be one line, with at most one kind of quotes.")
    return text


def _option(text: str) -> str:
    if not text.startswith("-"):
        raise ValueError('should be an option of sbatch, like "--mail-type=END".')
    return text


Line = Annotated[str, AfterValidator(_one_line)]
NAMED_OPTIONS = ("account", "partition", "qos", "reservation", "nodelist", "constraint")


class SubmitOptions(Section):
    account: Line | None = None
    partition: Line | None = None
    qos: Line | None = None
    reservation: Line | None = None
    nodelist: Line | None = None
    constraint: Line | None = None
    options: list[Annotated[Line, AfterValidator(_option)]] = []
    setup: list[Text] = []

    def under(self, pool: "SubmitOptions") -> "SubmitOptions":
        """Return these options merged with a pool's. The pool's win where both are set."""
        named = {name: getattr(pool, name) or getattr(self, name) for name in NAMED_OPTIONS}
        return SubmitOptions(
            **named, options=self.options + pool.options, setup=self.setup + pool.setup
        )


class SlurmOptions(SubmitOptions):
    data: Text | None = None
    image_cache: Text | None = None
    tmpdir: Text | None = None
    fakeroot: bool = True
    overlay_size: Annotated[Bytes, Field(ge=64 << 20)] = 32 << 30
    gpu_memory: dict[str, Bytes] = {}
