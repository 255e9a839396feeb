"""The proposer that has learned from a reranked route's picks, and then translates alone."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_ext.routes.model import ModelProposer
from fairseq_ext.routes.proposer import Materials, Proposer

STUDENT = "student"


@dataclass(frozen=True)
class Student(ModelProposer):
    """The student's search. No reranked route takes this kind, since one is its teacher."""

    kind = STUDENT

    @classmethod
    def offered(cls, materials: Materials) -> Sequence[Proposer]:
        return [cls(STUDENT, feature=materials.student)] if materials.student else []
