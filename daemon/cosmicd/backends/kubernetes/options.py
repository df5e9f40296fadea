"""daemon.toml's [kubernetes], and a pool's."""

from typing import Annotated, Any

from pydantic import Field

from cosmicd.fields import Bytes, Scalar, Seconds, Section


class PodOptions(Section):
    node_selector: dict[str, Scalar] = {}
    tolerations: list[dict[str, Any]] = []
    runtime_class: str | None = None
    resources: dict[str, Scalar] = {}
    host_network: bool | None = None
    labels: dict[str, Scalar] = {}
    annotations: dict[str, Scalar] = {}

    def under(self, pool: "PodOptions") -> "PodOptions":
        """These, with a pool's added."""
        return PodOptions(
            node_selector=self.node_selector | pool.node_selector,
            tolerations=self.tolerations + pool.tolerations,
            runtime_class=pool.runtime_class or self.runtime_class,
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
    storage_size: Annotated[Bytes, Field(gt=0)] = 50 << 30
    helper_image: str = "busybox:1.37"
    image_pull_secrets: list[str] = []
    priority_classes: bool = True
    gang_timeout: Annotated[Seconds, Field(gt=0)] = 300
    cluster_domain: str = "cluster.local"
