# Stage 1 of examples/attention_distillation/linearize.sh. docs/cluster.md has the command.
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
  pack: documents

model:
  _name: linearized_lm
  hf_model: HuggingFaceTB/SmolLM2-135M

criterion:
  _name: attention_distillation

dataset:
  batch_size: 1
  max_valid_steps: 23

optimizer:
  _name: adam

lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 30
  total_num_update: ${optimization.max_update}

optimization:
  lr: [0.01]
  clip_norm: 1
  max_update: 300

checkpoint:
  save_dir: ???
  no_epoch_checkpoints: true
