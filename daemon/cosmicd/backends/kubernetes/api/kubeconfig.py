"""Reading a kubeconfig. It uses lightkube's adapter, which is not that library's public API."""

import os
from dataclasses import dataclass
from typing import Any

import httpx2
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config.client_adapter import ConnectionParams

from cosmic.protocol.errors import Invalid


@dataclass(frozen=True)
class Cluster:
    """The connection settings of one kubeconfig context."""

    server: str
    namespace: str
    http_options: dict[str, Any]
    """Options for an httpx client: the address, the TLS context ("verify") and credentials."""


def read_kubeconfig(path: str | None, context: str | None) -> Cluster:
    try:
        loaded = KubeConfig.from_file(os.path.expanduser(path)) if path else KubeConfig.from_env()
        config = loaded.get(context)
        if config is None or config.user is None:
            raise ConfigError("it has no current context with a user")
        http_options = ConnectionParams(httpx2.Timeout(30)).httpx_params(config)
    except (ConfigError, OSError, KeyError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise Invalid(
            f"The kubeconfig cannot be used: {error}. Name one in daemon.toml: "
            '[kubernetes] kubeconfig = "PATH"'
        ) from error
    return Cluster(config.cluster.server.rstrip("/"), config.namespace, http_options)
