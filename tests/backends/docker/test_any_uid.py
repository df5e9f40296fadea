"""A job as a user that its image has never heard of."""

import pytest

from harness import USER

WHO = "import getpass, os; print(getpass.getuser(), os.getuid(), os.getgid())"


@pytest.mark.containerd
@pytest.mark.podman
def test_any_uid_has_a_name_and_a_home_that_last_and_reach_its_runs(machine):
    machine.write(".env", "GREETING='hello $USER'\r\n")
    job = machine.create("--upload", name="dev", user="4321:77", env_file=".env", gpu="h100")
    assert machine.sh(job, f"python3 -c '{WHO}'; id -gn") == "user4321 4321 77\ngroup77\n"
    machine.sh(job, 'echo "$GREETING" >~/note; touch ~/.cache/x made')
    machine.run("jobs", "stop", "dev")
    machine.run("jobs", "start", "dev", "--gpu", "none")
    machine.sh(job, "echo later >>~/note")
    ran = machine.run(
        "run", "--from", "dev", "cat ~/note; pwd -P; cd; pwd; grep -c 4321 /etc/passwd"
    )
    assert ran.stdout == "hello $USER\nlater\n/workspace\n/cosmic/home/user4321\n1\n"


def test_with_user_me_the_files_in_my_folder_are_mine(machine):
    mounted = ("run", "--mount", ".:/workspace")
    assert "--user me" not in machine.run(*mounted, "--user", "me", "touch mine").stderr
    failed = machine.run(*mounted, "touch roots; source ./activate", code=127)
    assert "`--user me`" in failed.stderr and "ran under sh" in failed.stderr
    assert [(machine.cwd / name).stat().st_uid for name in ("mine", "roots")] == [USER, 0]
    assert "like 1000" in machine.run("batch", "--user", "ada", "true", code=1).stderr


def test_a_uid_that_the_image_has_with_no_home_gets_one_and_env_files_add_up(machine):
    machine.write("a.env", "A=1\nB=1")
    machine.write("b.env", "B=2")
    flags = "--user", "65534", "--env-file", "a.env", "--env-file", "b.env"
    ran = machine.run("run", *flags, "echo $A $B $(id -un) ~; touch ~/.cache/x")
    assert ran.stdout == "1 2 nobody /cosmic/home/user65534\n"
