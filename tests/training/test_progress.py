"""The bar that shows how far a split is prepared."""

import time

from fairseq_ext.training.progress import progress_bar


def test_a_log_gets_the_start_and_the_end_of_a_short_job(capsys):
    for _ in progress_bar(range(3), "labelling train", "lists"):
        time.sleep(0.15)
    assert capsys.readouterr().err.count("labelling train") == 2
