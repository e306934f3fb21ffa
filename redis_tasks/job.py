"""The sender's handle on a job."""

from typing import Generic, TypeVar

R_co = TypeVar("R_co", covariant=True)


class Job(Generic[R_co]):
    __slots__ = ("id",)

    def __init__(self, id: str) -> None:
        self.id = id

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)
