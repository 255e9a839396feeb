# The n-gram model of `fairseq-ext fit`. docs/cluster.md has the command.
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
  _name: ngram_reranker

criterion:
  _name: kl_divergence_reranking
  target_dist_norm: minmax
  temperature: 0.25

dataset:
  batch_size: 64

optimizer:
  _name: adam

lr_scheduler:
  _name: fixed

optimization:
  lr: [0.001]
  max_epoch: 5

checkpoint:
  save_dir: ???
  no_epoch_checkpoints: true
  best_checkpoint_metric: bleu
  maximize_best_checkpoint_metric: true
