# An encoder as the reranker. docs/cluster.md has the command.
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
  hf_model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  freeze_embeddings: true

criterion:
  _name: kl_divergence_reranking
  target_dist_norm: minmax
  temperature: 0.5

dataset:
  batch_size: 16

optimizer:
  _name: adam

lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 50
  total_num_update: ${optimization.max_update}

optimization:
  lr: [0.0001]
  clip_norm: 1
  max_update: 500  # One epoch of 8,000 lists.

checkpoint:
  save_dir: ???
  no_epoch_checkpoints: true
  best_checkpoint_metric: bleu
  maximize_best_checkpoint_metric: true
