"""What all our criteria share."""

from fairseq.criterions import FairseqCriterion

from fairseq_ext.training.task import Log


class SummingCriterion(FairseqCriterion):
    """It logs the same sums for every batch, so ranks can add them up without gathering them."""

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def total(logs: list[Log], key: str) -> float:
    return sum(float(log[key]) for log in logs)
