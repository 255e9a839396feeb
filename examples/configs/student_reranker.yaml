# examples/attention_distillation/shrink.sh. docs/cluster.md has the command.
hydra:  # Paths are relative to where the command runs, and the log lies with the checkpoints.
  job:
    chdir: false
  run:
    dir: ${checkpoint.save_dir}

common:
  user_dir: ???
  log_format: json

task:
  _name: nbest_reranking
  data: ???

model:
  _name: hf_reranker
  hf_model: ???  # The teacher.
  keep_layers: 0,1,2
  freeze_embeddings: true
  dropout: 0

criterion:
  _name: attention_distillation
  teacher: ${model.hf_model}

dataset:
  batch_size: 8

optimizer:
  _name: adam

lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 50
  total_num_update: ${optimization.max_update}

optimization:
  lr: [0.0003]
  clip_norm: 1
  max_update: 500

checkpoint:
  save_dir: ???
  no_epoch_checkpoints: true
