"""A pod's root disk, from stop to start, on the real cluster."""

import time

import pytest

from harness import BUSYBOX_IMAGE, eventually

pytestmark = pytest.mark.kubernetes

SET_UP = """
mkdir -p p/DEBIAN p/usr/bin; echo 'echo tool ran' >p/usr/bin/tool; chmod 755 p/usr/bin/tool
printf '%s: %s\\n' Package tool Version 1 Architecture all Maintainer a >p/DEBIAN/control
dpkg-deb -b p tool.deb && dpkg -i tool.deb
mkdir -p ~/miniconda3/bin; echo 'alias ll=ls' >>~/.bashrc; echo 1.2.3.4 mine >>/etc/hosts
head -c 40M /dev/urandom >/opt/big; ln /opt/big /opt/twin; touch "/opt/$(printf 'odd \\377\\nx')"
install -o 12 -g 34 -m 600 /dev/null /opt/key; rm /usr/bin/yes /etc/issue; mkdir /etc/issue
echo mine >copyright; rm -r /usr/share/doc/bash; ln -s /workspace /usr/share/doc/bash
mv /usr/share/common-licenses /usr/share/moved
"""
DESCRIBE = """
tool; dpkg -s tool; tail -n 1 ~/.bashrc; cat copyright; sha256sum /opt/big; ls /tmp
find /opt /root/miniconda3 /etc/issue /usr/share/moved /usr/share/doc/bash \
    -printf '%p %y %m %U\\n' | sort | od -c
test /opt/big -ef /opt/twin && echo linked; ls /usr/bin/yes /usr/share/common-licenses 2>&1; true
"""
SAVED = "for each in /cosmic/disk/0/[0-9]*/files.tar; do tar -tf $each; done 2>/dev/null; true"


def restart(machine, job, *flags):
    said = machine.run("jobs", "stop", job["id"], *flags).stderr
    machine.run("jobs", "start", job["id"])
    machine.until(job, "RUNNING")
    return said


def test_the_whole_disk_lasts_and_rewritten_files_do_not_pile_up(machine):
    job = machine.until(machine.create(command="trap '' TERM; sleep 600", grace="1s"), "RUNNING")
    described = machine.sh(job, f"({SET_UP}) >/dev/null; {DESCRIBE}")
    assert "tool ran" in described and "linked" in described
    assert "warning" not in restart(machine, job)
    assert machine.sh(job, DESCRIBE) == described

    rewrite = "head -c 40M /dev/urandom >/opt/big; : >/tmp/$RANDOM$$; sh /.cosmic/keep_disk.sh save"
    for _ in range(4):
        machine.sh(job, rewrite)
    assert int(machine.sh(job, "du -sm /cosmic/disk").split()[0]) < 150
    count = "set -- /cosmic/disk/0/[0-9]*; echo $#"
    before = int(machine.sh(job, count))
    machine.sh(
        job, "for n in 1 2 3; do rm -f /tmp/n?; : >/tmp/n$n; sh /.cosmic/keep_disk.sh save; done"
    )
    assert int(machine.sh(job, count)) == before + 1
    described = machine.sh(job, f"rm /opt/key; {DESCRIBE}")
    restart(machine, job, "--force")
    assert machine.sh(job, DESCRIBE) == described

    machine.sh(job, "for each in /cosmic/disk/0/[0-9]*; do echo damaged >$each/files.tar; done")
    machine.run("jobs", "stop", job["id"])
    assert "could not be unpacked" in machine.run("jobs", "start", job["id"], code=1).stderr
    machine.run("jobs", "start", "--fresh", job["id"])
    assert machine.sh(job, "ls /opt; cat copyright; ls /cosmic/disk | wc -l") == "mine\n2\n"


def test_a_pod_that_is_killed_loses_only_what_is_recent_and_says_so(machine, engine):
    machine.settings('[kubernetes]\nsave_disk_every = "2s"\n')
    job = machine.create(image="rig/user:1", command="trap '' TERM; sleep 600", grace="1h")
    machine.until(job, "RUNNING")
    machine.sh(job, "mkdir /var/tmp/own; id -u >/var/tmp/own/early")
    eventually(lambda: "own/early" in machine.sh(job, SAVED))
    engine.kubectl("delete", "pod", engine.pods(job)[0]["metadata"]["name"], "--grace-period=1")
    (notice,) = machine.until(job, "STOPPED", reason="lost")["notices"]
    assert "went before its disk was saved" in notice
    assert time.strftime("s after %Y-", time.gmtime()) in notice
    machine.run("jobs", "start", job["id"])
    assert machine.sh(job, "cat /var/tmp/own/early") == "1000\n"
    machine.run("jobs", "delete", "--yes", "--force", job["id"])


def test_an_image_that_cannot_keep_its_disk_says_so_at_create_and_at_stop(machine):
    job = machine.until(machine.create(image=BUSYBOX_IMAGE), "RUNNING")
    assert "will last from stop to start" in job["notices"][0]
    shell = machine.shell(job)
    shell.type("echo mine >file; exit 4\r")
    assert shell.wait() == 4
    machine.sh(job, "sleep 1; echo scratch >/tmp/note")
    assert machine.run("run", "--from", job["id"], "cat file").stdout == "mine\n"
    machine.sh(job, "mkdir /tmp/bin; : >/tmp/bin/tool")
    refusal = machine.run("jobs", "save", job["id"], "mine", code=1).stderr
    assert "has changed /tmp/bin/tool" in refusal and "GNU" in refusal
    assert "/tmp/bin/tool" in machine.run("run", "--from", job["id"], "true", code=125).stderr
    assert "pip's installs were kept" in machine.run("jobs", "stop", job["id"]).stderr
    machine.run("jobs", "export", job["id"], "job.tar")
    machine.run("jobs", "import", "job.tar", "--name", "copy")
    copy = machine.until(machine.json("jobs", "start", "copy"), "RUNNING")
    assert machine.sh(copy, "cat file") == "mine\n"
