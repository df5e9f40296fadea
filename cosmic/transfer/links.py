"""The rule for symbolic links in every copy: one that leads into the copy still does afterwards."""

from __future__ import annotations

import posixpath
from collections.abc import Callable


def portable_target(
    target: str, link: str, top: str, resolve: Callable[[str], str] = posixpath.normpath
) -> str:
    """Return the target that a link should have once the folder `top` is somewhere else.

    `link` is the link's absolute path. A target inside `top` that is absolute, or that gets there
    from outside, becomes relative. `resolve` gives a folder's real path.
    """
    top, folder = posixpath.join(top, ""), posixpath.dirname(link)
    from_top = posixpath.normpath(posixpath.join(folder[len(top) :], target))
    if not from_top.startswith(("/", "../")):
        return target
    parent, name = posixpath.split(posixpath.join(folder, target))
    real = posixpath.normpath(posixpath.join(resolve(parent), name))
    return posixpath.relpath(real, folder) if f"{real}/".startswith(top) else target
