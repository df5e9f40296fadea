"""Telling the environment variables that usually hold a key or a password."""

import re
from collections.abc import Mapping

_NAME = re.compile(
    r"(?:^|_)(?:\w*TOKEN|\w*SECRET|\w*PASSWORD|PASSWD|PASSPHRASE|(?:API|ACCESS|SECRET)?KEY"
    r"|CREDENTIALS?|AUTH|WEBHOOK|DSN)(?:_|$)|_(?:PAT|PASS|PWD)$",
    re.IGNORECASE,
)
_SETTING = re.compile(
    r"(?:^|_)(?:(?:PAD|BOS|EOS|UNK|SEP|CLS|MASK|STOP)_TOKEN|TOKEN_(?:LIMIT|BUDGET|COUNT|LENGTH)"
    r"|(?:SORT|METRIC|MONITOR|LABEL|TEXT|IMAGE|INPUT|OUTPUT|TARGET|PROMPT)_KEY)(?:_ID)?$",
    re.IGNORECASE,
)
_TELLING_LENGTH = 6
"""A shorter secret could be in another value by chance."""
_LOGIN_IN_URL = re.compile(r"://[^/@\s:]*:[^/@\s]+@")
_KNOWN_TOKEN = re.compile(r"(?:hf_|sk-|gh[opsu]_|github_pat_|glpat-|xox[abp]-|cosmic_)[\w.-]{30,}")


def is_credential(name: str, value: str) -> bool:
    return bool(
        _NAME.search(_SETTING.sub("", name))
        or _LOGIN_IN_URL.search(value)
        or _KNOWN_TOKEN.fullmatch(value)
        or "PRIVATE KEY-----" in value
    )


def credentials_in(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that look like credentials, and those that contain one of them."""
    plain = {name: value for name, value in env.items() if is_credential(name, value)}
    telling = {value for value in plain.values() if len(value) >= _TELLING_LENGTH}
    return {
        name: value
        for name, value in env.items()
        if name in plain or any(secret in value for secret in telling)
    }
