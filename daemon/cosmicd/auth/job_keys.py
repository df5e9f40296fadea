"""The keys with which code in a job calls the daemon. A key is valid for one attempt."""

import hmac
import secrets

from cosmic.protocol.errors import Unauthorized
from cosmicd.model.job import Job
from cosmicd.store.store import Store


class JobKeys:
    def __init__(self, store: Store) -> None:
        self._store = store
        if (secret := store.setting("job_keys")) is None:
            store.set_setting("job_keys", secret := secrets.token_hex(32))
        self._secret = secret.encode()

    def of(self, job: Job) -> str:
        """Return the key for the job's current attempt."""
        proof = hmac.digest(self._secret, f"{job.id} {job.attempt_number}".encode(), "sha256")
        return f"{job.id}-{proof.hex()}"

    def holder(self, key: str) -> Job:
        """Return the running job that `key` belongs to, or raise Unauthorized."""
        job = self._store.live.get(key.partition("-")[0])
        if job and job.open_attempt and hmac.compare_digest(key.encode(), self.of(job).encode()):
            return job
        raise Unauthorized("This key's job is no longer running.")
