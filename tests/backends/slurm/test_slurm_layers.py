import subprocess

from cosmicd.backends.slurm.rootfs.squashing import linked_below


def test_only_the_targets_that_a_layer_lacks_are_taken_from_below(tmp_path):
    for name in ("image's", "own"):
        (tmp_path / name).write_text(name)
        (tmp_path / f"link to {name}").hardlink_to(tmp_path / name)
    script = (
        """tar -cf files.tar "./image's" ./own ./link*; tar -f files.tar --delete "./image's" """
    )
    subprocess.run(script, shell=True, cwd=tmp_path, check=True)
    assert linked_below(tmp_path / "files.tar") == {"./image's"}
