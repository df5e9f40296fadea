"""Recognising the files that usually hold a key or a password."""

from cosmic.client.project.ignore_rules import Rules

NAMES = Rules(
    """
    .env .env.* *.env .envrc .netrc _netrc .pypirc .npmrc .git-credentials .pgpass .ssh .aws .gnupg
    .kube .docker id_rsa* id_dsa* id_ecdsa* id_ed25519* *.pem *.key *.p12 *.pfx *.ppk *.jks
    *.keystore credentials credentials.json *_credentials.json client_secret*.json kaggle.json
    service-account*.json service_account*.json secrets.json secrets.toml secrets.y*ml token.json
    """.split()  # noqa: SIM905
)
START_BYTES = 1024


def may_be_secret(name: str, start: bytes) -> bool:
    """Return whether a file's name, or its first bytes (`start`), suggest a key or a password."""
    holds_key = not name.endswith(".py") and b"PRIVATE KEY-----" in start[:START_BYTES]
    return holds_key or NAMES.cover(name.lower())
