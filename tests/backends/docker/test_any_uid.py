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


def test_an_images_user_with_no_account_has_a_name_and_a_home(machine):
    image = machine.engine.derive("nameless", User="4321")
    script = "python3 -c 'import getpass; print(getpass.getuser())' && : >~/file"
    assert machine.run("run", "--image", image, script).stdout == "user4321\n"


@pytest.mark.in_memory
@pytest.mark.parametrize(
    ("given", "seen"), [("1", "unset"), ("0,1", "unset"), ("GPU-f00d", "unset"), ("0", "0")]
)
def test_a_card_that_is_named_as_on_the_host_does_not_hide_the_jobs_own(machine, given, seen):
    machine.write("host.env", f"CUDA_VISIBLE_DEVICES={given}\n")
    flags = ("--gpu", "h100", "--env-file", "host.env")
    done = machine.run("run", *flags, "echo ${CUDA_VISIBLE_DEVICES-unset}")
    assert done.stdout == f"{seen}\n" and ("is left out" in done.stderr) == (seen == "unset")
