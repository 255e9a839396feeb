# The training of examples/causal_lm/run.sh. docs/cluster.md has the command.
hydra:  # Paths are relative to where the command runs, and the log lies with the checkpoints.
  job:
    chdir: false
  run:
    dir: ${checkpoint.save_dir}

common:
  user_dir: ???
  log_format: json

task:
  _name: causal_language_modeling
  data: ???

model:
  _name: hf_causal_lm
  hf_model: HuggingFaceTB/SmolLM2-135M
  lora_rank: 16
  lora_alpha: 32
  lora_targets: all-linear

criterion:
  _name: causal_lm

dataset:
  max_tokens: 512
  batch_size: null

optimizer:
  _name: adam

lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 10
  total_num_update: ${optimization.max_update}

optimization:
  lr: [0.0015]
  clip_norm: 1
  max_update: 100

checkpoint:
  save_dir: ???
  no_epoch_checkpoints: true
