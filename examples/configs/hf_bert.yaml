# examples/bert_pretraining/run.sh from pretrained weights. docs/cluster.md has the command.
hydra:  # Paths are relative to where the command runs, and the log lies with the checkpoints.
  job:
    chdir: false
  run:
    dir: ${checkpoint.save_dir}

common:
  user_dir: ???
  log_format: json

task:
  _name: bert_pretraining
  data: ???
  max_positions: 64

model:
  _name: hf_bert
  hf_model: google/bert_uncased_L-2_H-128_A-2

criterion:
  _name: mlm_nsp

dataset:
  batch_size: 32

optimizer:
  _name: adam
  adam_betas: (0.9, 0.98)
  adam_eps: 1e-6
  weight_decay: 0.01

lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 60
  total_num_update: ${optimization.max_update}

optimization:
  lr: [0.0003]
  clip_norm: 1
  max_update: 600

checkpoint:
  save_dir: ???
  no_epoch_checkpoints: true
