"""The images that we pulled, and the users who have proved that they may use each."""

import json
import os
from pathlib import Path

EVERYONE = "*"


class Pulled:
    """A record, kept in a JSON file, of who pulled each image."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self.users: dict[str, list[str]] = json.loads(file.read_bytes()) if file.exists() else {}
        """The users who may use each image, by image id."""

    def allows(self, image_id: str, owner: str) -> bool:
        """Return whether the owner may use an image.

        An image that we did not pull was put there by the admin, for everyone.
        """
        return bool({EVERYONE, owner} & set(self.users.get(image_id, [EVERYONE])))

    def add(self, image_id: str, owner: str) -> None:
        self.users[image_id] = sorted({owner, *self.users.get(image_id, [])})
        self._save()

    def remove(self, image_id: str) -> None:
        self.users.pop(image_id, None)
        self._save()

    def _save(self) -> None:
        with (partial := self._file.with_suffix(".new")).open("w") as file:
            json.dump(self.users, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._file)
