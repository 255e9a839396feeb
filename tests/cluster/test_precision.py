"""fairseq's 16-bit machinery on the CPU. gpu/test_training.py runs every recipe under it."""

import math

import pytest
import torch

from tests.recipes import BY_NAME
from tests.runs import PRECISIONS, Runs, assert_follows_float32, assert_one_line


@pytest.mark.parametrize("precision", PRECISIONS)
def test_16_bits_follow_float32(ngram, precision):
    assert_follows_float32(ngram.train(precision, PRECISIONS[precision]), ngram, precision)


def test_an_fp16_overflow_lowers_the_scale_and_training_goes_on(runs):
    run = runs.train("overflow", f"--fp16 --fp16-init-scale {2**22} --max-epoch 0 --max-update 2")
    overflows = run.result.stdout.count("gradient overflow detected")
    assert overflows > 0 and run.updates[-1]["loss_scale"] == 2 ** (22 - overflows)
    assert math.isfinite(run.validation["loss"])
    assert all(weight.isfinite().all() for weight in run.weights.values())


@pytest.mark.slow
def test_an_amp_overflow_repeats_the_batch_at_a_lower_scale(runs_of):
    runs = runs_of(BY_NAME["neural"])
    run = runs.train("amp-overflow", f"--amp --fp16-init-scale {2**22} --amp-batch-retries 22")
    assert "AMP: overflow detected" in run.result.stdout and run.updates[0]["loss_scale"] < 2**22
    assert runs.error(run) < 0.15


def test_resuming_in_another_precision_names_the_remedy(ngram):
    flags = f"--restore-file {ngram.plain.folder}/checkpoint_1_1.pt --fp16"
    assert_one_line(ngram.train("changed", flags, check=False), "add --reset-optimizer")


class WithoutMomentum(Runs):
    def arguments(self, name, flags=""):
        return " ".join(super().arguments(name, flags)).replace(" --momentum 0", "").split()


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["", "--bf16", "--fp16", "--amp"])
def test_fused_adam_follows_fairseq_adam_on_two_ranks(ngram, precision):
    def run(optimizer):
        # With so large an epsilon, a wrong scale of the gradients does not cancel. The two
        # correct its bias differently, which a second beta of 0 hides.
        flags = f"{precision} --optimizer {optimizer} --adam-eps 1 --clip-norm 0.5 --max-epoch 1"
        flags += " --adam-betas (0.9,0.0) --ddp-backend legacy_ddp"
        runs = WithoutMomentum(ngram.recipe, ngram.folder)
        return runs.train_ranks(f"{optimizer}{precision}", flags)[0].weights

    torch.testing.assert_close(run("fused_adam"), run("adam"), atol=1e-4, rtol=0.03)
