"""Every change to fairseq itself. Each says why, and has a test that fails without it."""

from fairseq_ext.training.patches import (
    checkpoints,
    messages,
    numpy_names,
    precision,
    processes,
    saving,
    stopping,
)

PATCHES = [
    checkpoints.load_checkpoints_safely,
    checkpoints.explain_checkpoints_that_do_not_load,
    checkpoints.explain_optimizers_that_do_not_resume,
    checkpoints.write_checkpoints_whole,
    checkpoints.check_the_save_dir_without_a_race,
    messages.report_bad_input_without_a_traceback,
    messages.hide_warnings_meant_for_fairseq,
    numpy_names.restore_numpy_compat,
    precision.allow_bf16_without_a_tpu,
    precision.allow_fp16_on_a_cpu,
    precision.allow_amp_on_a_cpu,
    precision.unscale_amp_gradients_once,
    processes.start_ranks_on_any_device,
    processes.start_ranks_in_sbatch_without_srun,
    processes.join_ranks_that_hydra_left_apart,
    processes.allow_c10d_on_cpus,
    processes.count_real_batches_beside_a_dummy,
    saving.limit_the_rate_of_saving,
    stopping.let_a_task_stop_training,
]
