"""sbatch scripts, from `batch` to what the script sees. Several nodes need a real engine."""

import json
import re
import sys

import pytest

from sbatch_scripts import output_of, submit

pytestmark = pytest.mark.in_memory


def test_an_array_is_a_sweep_whose_files_reach_the_job_that_depends_on_it(machine):
    script = """#SBATCH -J fit --array=2-6:2%2 --gres=gpu:h100:1 -c 2 --partition=gpu
#SBATCH -o logs/%x-%3a.out -e logs/%x-%3a.err
module load cuda
echo $SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT $SLURM_CPUS_PER_TASK $SLURM_GPUS_ON_NODE "$1"
echo oops >&2; echo $SLURM_ARRAY_JOB_ID >array-$SLURM_ARRAY_TASK_ID"""
    machine.write("job.sbatch", f"#!/bin/bash -le\n{script}")
    dry = machine.run("batch", "--dry-run", "job.sbatch").stderr
    assert "--name fit --cpus 2 --gpu h100:1 --sweep SLURM_ARRAY_TASK_ID=2,4,6 --max-par" in dry
    said = machine.run("batch", "job.sbatch", "a $b").stderr
    for told in (dry, said):
        assert (told.count("ignoring --partition"), told.count("(cuda)")) == (1, 1)

    after = submit(machine, "#SBATCH -d afterok:fit\ncat logs/*.out logs/*4.err; sort -u array-*")
    assert re.fullmatch(r"(?:[246]/3 2 1 a \$b\n){3}oops\n\d{8}\n", output_of(machine, after))
    assert sorted(machine.run("jobs", "logs", "fit.1").stdout.splitlines()) == [
        "2/3 2 1 a $b",
        "oops",
    ]
    (machine.cwd / "job.sbatch").unlink()
    assert "4/3 2 1" in output_of(machine, machine.json("jobs", "rerun", "fit.2"))
    other = machine.run("jobs", "rerun", "--json", "fit.2", "--", "printenv", "SLURM_JOB_ID")
    machine.run("jobs", "wait", json.loads(other.stdout)["id"], code=1)


def test_srun_runs_each_task_and_gives_steps_their_own_gpus(machine):
    script = """#SBATCH --ntasks=2 --gres=gpu:2
srun -l sh -c 'echo $SLURM_PROCID/$SLURM_NTASKS ${CUDA_VISIBLE_DEVICES-all}' | sort
srun --gpus-per-task=1 -o 'task%t' printenv CUDA_VISIBLE_DEVICES; cat task0 task1
echo typed | srun -un1 cat
for n in 1 2 3; do
    srun -n1 --gres=gpu:1 --exact sh -c 'mkdir $0$CUDA_VISIBLE_DEVICES || exit; touch met$$
        until set -- met*; [ $2 ]; do sleep 0.05; done; rmdir $0$CUDA_VISIBLE_DEVICES' card &
done; wait
mkfifo late0; (sleep 0.3; cat late0) & # Task 0 cannot start until then.
srun -K -o late%t sh -c '[ $SLURM_PROCID = 0 ] || exit 200; exec sleep 600' 2>/dev/null; echo $?
srun --mpi=pmix true; scontrol show hostnames 'a[08-10,3]x,b' | xargs
sbatch job.sbatch 2>&1 | grep -c 'cosmicac batch'"""
    assert output_of(machine, submit(machine, script)).splitlines() == [
        *("0: 0/2 all", "1: 1/2 all", "0", "1", "typed", "200"),
        "srun: error: cosmicac does not join MPI ranks. Use mpirun.",
        *("a08x a09x a10x a3x b", "1"),
    ]


def test_only_a_script_that_asks_for_tasks_looks_like_srun_to_lightning(machine):
    show = "echo ${SLURM_NTASKS-unset} ${SLURM_NTASKS_PER_NODE-unset} $SLURM_JOB_NAME"
    assert (
        output_of(machine, submit(machine, f"#SBATCH -G 2\n{show}")) == "unset unset job.sbatch\n"
    )
    with_tasks = submit(machine, f"#SBATCH --ntasks-per-node=2 -J 'a b'\n{show}")
    assert output_of(machine, with_tasks) == "2 2 a b\n"
    plain = machine.batch("env | grep -ciE 'slurm|sbatch' || true")
    assert output_of(machine, plain) == "0\n"


@pytest.mark.parametrize("target, start", [("B:", ""), ("", "srun")])
@pytest.mark.slow
def test_a_script_is_signalled_before_its_time_limit_and_requeues_itself(machine, target, start):
    inner = """trap 'scontrol requeue $SLURM_JOB_ID' USR1
        echo ${SLURM_RESTART_COUNT-first} $SLURM_JOB_ID
        [ $SLURM_RESTART_COUNT ] || { (trap '' USR1; exec sleep 600) & wait; wait; }"""
    machine.write("inner.sh", inner)
    script = f"#SBATCH -t 1 --signal={target}USR1@55 -o out\n{start or 'exec'} sh inner.sh; cat out"
    job = submit(machine, script)
    (first, second) = re.findall(r"(?m)^(\w+) (\d{8})$", output_of(machine, job))[:2]
    assert (first[0], second) == ("first", ("1", first[1]))
    assert "requeued" in [event["reason"] for event in machine.show(job)["history"]]


@pytest.mark.slow
def test_a_scripts_own_exit_code_fails_the_job_and_never_requeues_it(machine):
    signalled = "trap 'exit 4' USR1; scancel -b --signal=SIGUSR1 $SLURM_JOB_ID"
    cancelled = "scancel $SLURM_JOB_ID; sleep 600"
    for script, reported in (("exit 3", 3), ("exit 199", 1), (signalled, 4), (cancelled, 143)):
        job = submit(machine, f"#SBATCH -o out\n{script}")
        machine.run("jobs", "wait", job["id"], code=reported)


def test_a_refusal_says_what_the_script_stands_for(machine):
    machine.write("job.sh", "#!/bin/sh\n#SBATCH --gres=gpu:v100:4\necho ran")
    assert "--gpu v100:4\n" in machine.run("batch", "job.sh", code=1).stderr
    assert machine.run("run", "--gpu", "any", "job.sh").stdout == "ran\n"
    assert "only without `sh`" in machine.run("batch", "sh", "job.sh").stderr
    assert "no file absent.sbatch" in machine.run("batch", "absent.sbatch", code=1).stderr
    sdk = """from cosmic import CosmicClient
print(CosmicClient().submit("job.sh", gpu="h100").name)"""
    assert machine.program(sys.executable, "-c", sdk).stdout == "job\n"
