"""A job's state, and every move from one state to the next.

    queued --claimed--> running --ended--> succeeded | failed | cancelled
       ^                   |
       +-------------------+  released, lapsed or lost

A move is a pure function, since the store calls it again if another replica wrote first.
"""

from typing import Any, Literal, Self

from pydantic import BaseModel

from gradpipe.errors import Error
from gradpipe.fitting import Job, Method, Status, StopReason
from gradpipe_service import problems
from gradpipe_service.schemas.base import Problem

JobMethod = Literal[Method, "nuts"]
MOST_SETBACKS = 3


class Lease(BaseModel, frozen=True):
    """The right to run a job. It has lapsed when another replica sees the record unchanged for `seconds`.

    Each times that by its own clock, so their clocks need not agree.
    """

    holder: str
    seconds: float
    renewals: int = 0


class Ending(BaseModel, frozen=True):
    status: Status
    stop_reason: StopReason | None = None
    error: Problem | None = None
    warnings: list[str] = []
    violation: float | None = None
    divergences: int | None = None

    @classmethod
    def of(cls, job: Job) -> Self:
        fields = {name: getattr(job, name) for name in Ending.model_fields}
        return cls(**fields | {"error": job.error and Ending.failure(job.error).error})

    @classmethod
    def failure(cls, error: Error) -> Self:
        return cls(status="failed", error=Problem.model_validate(problems.document(error)))


CANCELLED = Ending(status="cancelled", stop_reason="cancelled")


class JobRecord(Ending, frozen=True):
    id: str
    name: str
    """The id and a random suffix: an Idempotency-Key gives the same id again once its job has been deleted."""
    request: str
    """A hash of the request, to tell a retry from the reuse of a key."""
    pipeline: str
    pipeline_name: str | None = None
    model: str | None = None
    """As NAME@VERSION, if it was started by a model's name."""
    owner: str | None = None
    """The id of the key that started it."""
    method: JobMethod
    created_at: float
    status: Status = "queued"
    step: int = 0
    loss: float | None = None
    snapshot: str | None = None
    """The blob that holds the point after `step` steps."""
    seconds: float = 0
    lease: Lease | None = None
    cancel_requested: bool = False
    setbacks: int = 0
    """Attempts that were lost since the last saved step."""

    @property
    def finished(self) -> bool:
        return self.status not in ("queued", "running")

    @property
    def names(self) -> list[str | None]:
        """What a list can be filtered by."""
        return [self.pipeline_name, self.model, self.model and self.model.partition("@")[0]]

    def is_held_by(self, holder: str) -> bool:
        return self.lease is not None and self.lease.holder == holder

    def claimed(self, lease: Lease) -> Self:
        return self._with(status="running", lease=lease) if self.status == "queued" else self

    def renewed(self, seconds: float) -> Self:
        assert self.lease
        return self._with(lease=self.lease.model_copy(update={"renewals": self.lease.renewals + 1}), seconds=seconds)

    def saved(self, snapshot: str, step: int, loss: float | None) -> Self:
        return self._with(snapshot=snapshot, step=step, loss=loss, setbacks=0 if step > self.step else self.setbacks)

    def ended(self, ending: Ending) -> Self:
        return self._with(**dict(ending), lease=None)

    def asked_to_cancel(self) -> Self:
        """A running job is left for its holder to end, which has a later point than the store."""
        if self.status == "running":
            return self._with(cancel_requested=True)
        return self if self.finished else self.ended(CANCELLED)

    def released(self) -> Self:
        return self.ended(CANCELLED) if self.cancel_requested else self._with(status="queued", lease=None)

    def lapsed(self) -> Self:
        """A lease that was never renewed says nothing of the job: a slow store may have hidden the claim's success."""
        assert self.lease
        return self.lost("The replica that ran it stopped answering.") if self.lease.renewals else self.released()

    def lost(self, cause: str) -> Self:
        """A job that kills whatever runs it must not go round for ever."""
        if self.setbacks + 1 < MOST_SETBACKS or self.cancel_requested:
            return self._with(setbacks=self.setbacks + 1).released()
        detail = f"The job was interrupted {MOST_SETBACKS} times without a step forward. The last time: {cause}"
        return self.ended(Ending.failure(Error("worker_lost", detail)))

    def _with(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)
