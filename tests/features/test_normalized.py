import pytest

from fairseq_ext import Hypothesis, InputError, NBestList
from fairseq_ext.cli.main import main
from fairseq_ext.features.normalized import Normalized


def test_the_score_is_divided_by_a_power_of_the_words():
    nbest = NBestList(0, [Hypothesis("a b c d", -6.0), Hypothesis("", -2.0)])
    scores, none = Normalized("0.5").score([nbest, NBestList(1, [])])
    assert scores.tolist() == [-3.0, -2.0] and len(none) == 0


def test_lists_without_scores_are_refused():
    with pytest.raises(InputError, match="list 4 has no decoder scores"):
        Normalized("1").score([NBestList(4, [Hypothesis("a")])])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--feature normalized=long", "the length penalty is long"),
        ("--feature normalized=nan", "the length penalty is nan"),
        ("--lenpen 1", "Give --fw-weight too"),
        ("--fw-weight 1 --feature mbr=chrf", "Give one --feature reranker=MODEL"),
        ("--fw-weight inf --feature reranker=model.pt", "Give a finite number"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(tmp_path, capsys, flags, message):
    (tmp_path / "lists").write_text("0 ||| a ||| F0= -1 ||| -1\n")
    assert main(["rerank", "--nbest", str(tmp_path / "lists"), *flags.split()]) == 1
    assert message in capsys.readouterr().err
