"""Reading the small files that a user names."""

import json
from pathlib import Path

from cosmic.protocol.errors import Invalid, NotFound, TooLarge


def read_text(file: Path, most_mib: int = 8) -> str:
    try:
        with file.open("rb") as opened:
            content = opened.read((most_mib << 20) + 1)
        if len(content) > most_mib << 20:
            raise TooLarge(f"{file} is over {most_mib} MiB, which no such file is.")
        # `pip freeze >FILE` in PowerShell writes UTF-16, and pip reads that.
        return content.decode(json.detect_encoding(content))
    except FileNotFoundError as error:
        raise NotFound(f"There is no file {file}.") from error
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise Invalid(f"{file}, line {line}: this is not UTF-8. Save it as UTF-8.") from error
    except OSError as error:
        raise Invalid(f"{file} cannot be read: {error.strerror}.") from error
