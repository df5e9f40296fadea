"""Telling the environment variables that usually hold a key or a password."""

import re

_NAME = re.compile(
    r"(?:^|_)(?:\w*TOKEN|\w*SECRET|\w*PASSWORD|PASSWD|PASSPHRASE|(?:API|ACCESS|SECRET)?KEY"
    r"|CREDENTIALS?|AUTH|WEBHOOK|DSN)(?:_|$)|_(?:PAT|PASS|PWD)$",
    re.IGNORECASE,
)
_LOGIN_IN_URL = re.compile(r"://[^/@\s:]*:[^/@\s]+@")
_KNOWN_TOKEN = re.compile(r"(?:hf_|sk-|gh[opsu]_|github_pat_|glpat-|xox[abp]-|cosmic_)[\w.-]{30,}")


def is_credential(name: str, value: str) -> bool:
    return bool(
        _NAME.search(name)
        or _LOGIN_IN_URL.search(value)
        or _KNOWN_TOKEN.fullmatch(value)
        or "PRIVATE KEY-----" in value
    )
