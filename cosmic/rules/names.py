"""Job names, which also serve as host names and appear in prompts."""

import re

MAX_NAME = 63


def check_job_name(name: str) -> str:
    name = name.strip()
    if not re.fullmatch(rf"[A-Za-z0-9][A-Za-z0-9_.-]{{0,{MAX_NAME - 1}}}", name):
        raise ValueError(
            f"a name is up to {MAX_NAME} letters, digits, dots, - and _. Try {name_from(name)!r}."
        )
    return name


def name_from(text: str) -> str:
    """Make a valid job name out of any text."""
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:40].rstrip("-") or "my-job"
