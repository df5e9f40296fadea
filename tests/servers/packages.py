"""Tiny packages that the real pip, uv and micromamba install."""

import hashlib
import io
import json
import tarfile
import zipfile


def make_wheel(machine, name, version, source="", folder="wheels", program=None):
    """A `program` runs the source's `main`."""
    about = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(
        machine.write(f"{folder}/{name}-{version}-py3-none-any.whl", ""), "w"
    ) as wheel:
        wheel.writestr(f"{name}.py", source or f"VERSION = {version!r}")
        wheel.writestr(
            f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"
        )
        wheel.writestr(
            f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"
        )
        if program:
            wheel.writestr(
                f"{about}/entry_points.txt", f"[console_scripts]\n{program} = {name}:main"
            )
        wheel.writestr(f"{about}/RECORD", "")


def tar_of(files, mode="w"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def make_conda_channel(machine, folder, name, files):
    index = {"name": name, "version": "1", "build": "0", "build_number": 0, "depends": []}
    index |= {"subdir": "noarch", "noarch": "generic"}
    paths = [
        {"_path": path, "path_type": "hardlink", "size_in_bytes": len(content)}
        | {"sha256": hashlib.sha256(content).hexdigest()}
        for path, content in files.items()
    ]
    about = {"index": index, "paths": {"paths": paths, "paths_version": 1}}
    info = {f"info/{key}.json": json.dumps(value).encode() for key, value in about.items()}
    package, file = tar_of(info | files, "w:bz2"), f"{name}-1-0.tar.bz2"
    index |= {"size": len(package), "sha256": hashlib.sha256(package).hexdigest()}
    machine.write(f"{folder}/noarch/{file}", package)
    machine.write(f"{folder}/noarch/repodata.json", json.dumps({"packages": {file: index}}))
