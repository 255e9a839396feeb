"""Each patch to fairseq has a test elsewhere in this folder, which fails without the patch."""

from functools import partial

import pytest

from fairseq_ext.training.patches import PATCHES
from tests.cluster import test_faults as faults
from tests.cluster import test_precision as precision
from tests.cluster import test_processes as processes
from tests.cluster import test_programs as programs
from tests.recipes import BY_NAME
from tests.runs import Runs

# The test, and what its failure then says.
TESTS = {
    "load_checkpoints_safely": (
        processes.test_two_ranks_overflow_together_and_resume,
        "Connection (closed|reset)",  # The second rank has refused the resumed state.
    ),
    "explain_checkpoints_that_do_not_load": (
        faults.test_a_missing_checkpoint_is_named,
        "Traceback",
    ),
    "explain_optimizers_that_do_not_resume": (
        precision.test_resuming_in_another_precision_names_the_remedy,
        "Traceback",
    ),
    "write_checkpoints_whole": (
        faults.test_a_run_killed_while_it_saves_resumes_as_if_unbroken,
        "it is cut off",
    ),
    "check_the_save_dir_without_a_race": (
        faults.test_ranks_that_check_the_save_dir_at_once_do_not_collide,
        "No such file",
    ),
    "report_bad_input_without_a_traceback": (
        faults.test_a_save_dir_that_cannot_be_made_is_named,
        "Traceback",
    ),
    "hide_warnings_meant_for_fairseq": (
        programs.test_a_run_shows_no_warning_that_is_meant_for_fairseq,
        "Warning",
    ),
    "restore_numpy_compat": (programs.test_stock_language_modeling_trains, "compat"),
    "allow_bf16_without_a_tpu": (
        partial(precision.test_16_bits_follow_float32, precision="bf16"),
        "xla|xm",
    ),
    "allow_fp16_on_a_cpu": (
        precision.test_an_fp16_overflow_lowers_the_scale_and_training_goes_on,
        "(?i)cuda",
    ),
    "allow_amp_on_a_cpu": (partial(precision.test_16_bits_follow_float32, precision="amp"), "^$"),
    "unscale_amp_gradients_once": (
        partial(precision.test_16_bits_follow_float32, precision="amp"),
        "amp",
    ),
    "start_ranks_on_any_device": (
        processes.test_several_cpu_ranks_without_torchrun_name_it,
        "Traceback",
    ),
    "start_ranks_in_sbatch_without_srun": (
        processes.test_a_batch_script_without_srun_spawns_a_rank_for_each_gpu,
        "NoneType",
    ),
    "join_ranks_that_hydra_left_apart": (
        programs.test_hydra_joins_the_ranks_that_torchrun_started,
        "3.0 == 2",
    ),
    "allow_c10d_on_cpus": (
        partial(processes.test_two_ranks_equal_one_with_two_batches, backend="c10d"),
        "device_ids",
    ),
    "count_real_batches_beside_a_dummy": (
        partial(processes.test_a_dummy_after_a_real_batch_does_not_hide_it, backend="legacy_ddp"),
        "not close",
    ),
    "limit_the_rate_of_saving": (
        faults.test_saves_beyond_the_rate_keep_only_the_best_weights_and_the_end,
        "checkpoint_last.pt",
    ),
    "let_a_task_stop_training": (processes.test_early_stopping_ends_the_run, "3.0 == 1"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [patch.__name__ for patch in PATCHES])
def test_a_test_fails_without_the_patch(name, ngram, tmp_path, monkeypatch):
    test, symptom = TESTS[name]
    runs = Runs.prepared(BY_NAME["ngram"], tmp_path)
    runs.plain = ngram.plain
    monkeypatch.setenv("WITHOUT_PATCH", name)
    with pytest.raises((AssertionError, ValueError), match=symptom):
        test(runs)
