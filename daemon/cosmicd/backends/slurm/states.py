"""Slurm's states and pending reasons, in our terms and in plain sentences."""

import re

from cosmic.protocol.states import Reason
from cosmicd.model.observation import Observation, Phase

_WAITS = [
    ("Resources", Reason.RESOURCES, "Waiting for nodes with enough free. It is next in line."),
    ("Priority", Reason.PRIORITY, "Waiting behind jobs that Slurm ranks higher."),
    # Slurm also says this of a job that only waits for busy GPUs.
    ("ReqNodeNotAvail|Nodes required", Reason.RESOURCES, "The nodes that fit it are busy or down."),
    (
        "PartitionTimeLimit|.*MaxWall",
        Reason.HELD,
        "Its time limit is over what is allowed, so it will not start. Ask for less.",
    ),
    (
        "Partition(Config|NodeLimit)|BadConstraints|.*PerJob|.*PerNode|QOSMin",
        Reason.HELD,
        "It asks for what its partition or QOS does not allow, so it will not start.",
    ),
    ("Partition(Down|Inactive)", Reason.HELD, "Waiting for its partition to open again."),
    (
        "Invalid|.*NotAllowed",
        Reason.HELD,
        "Its account or QOS is not accepted. Check them in daemon.toml.",
    ),
    ("QOS|Assoc|Max", Reason.QUOTA, "Waiting, since you or your group are at a limit."),
    ("JobHeld|.*held", Reason.HELD, "It is held. `scontrol release` frees a hold of your own."),
    ("Reservation", Reason.HELD, "Waiting for its reservation."),
    ("BeginTime|Dependency", Reason.HELD, "Waiting for the time or the job that its options name."),
    ("Licenses", Reason.RESOURCES, "Waiting for a licence."),
]
_NODE_FAILED = Reason.LOST, "Its node failed, or its partition was removed."
_TIME_LIMIT = Reason.TIME_LIMIT, "Slurm ended it at its time limit."
PREEMPTED = Reason.PREEMPTED, "Slurm evicted it for a job of higher rank."
ENDS = {
    "PREEMPTED": PREEMPTED,
    "TIMEOUT": _TIME_LIMIT,
    "DEADLINE": _TIME_LIMIT,
    "CANCELLED": (Reason.CANCELLED, "It was cancelled in Slurm, by you or an admin."),
    "NODE_FAIL": _NODE_FAILED,
    "BOOT_FAIL": _NODE_FAILED,
}
FINAL = {*ENDS, "COMPLETED", "FAILED", "OUT_OF_MEMORY", "REVOKED", "SPECIAL_EXIT"}
_NO_REASON_YET = ("", "None", "Prolog", "WaitingForScheduling")


def waiting(slurm_id: str, state: str, code: str) -> Observation:
    """Return the observation of a job that has not begun. `code` is Slurm's pending reason."""
    if state != "PENDING":
        return Observation(Phase.PENDING, message=f"Starting as Slurm job {slurm_id}")
    if code in _NO_REASON_YET:
        return Observation(Phase.PENDING, message=f"Submitted as Slurm job {slurm_id}")
    reason, sentence = next(
        ((reason, words) for pattern, reason, words in _WAITS if re.match(pattern, code)),
        (Reason.HELD, "Slurm keeps it waiting."),
    )
    message = f"{sentence} (Slurm job {slurm_id}: {code.partition(',')[0]})"
    return Observation(Phase.PENDING, reason=reason, message=message)


def too_many(cause: str) -> Observation:
    """Return the observation of a job that Slurm refused because too many are submitted."""
    message = f"Waiting for some of your jobs to leave Slurm's queue. Slurm says: {cause}."
    return Observation(Phase.PENDING, reason=Reason.QUOTA, message=message)
