activations: Tanh
batch_size: 4
class_identifier: unified_metric
cross_entropy_weights: null
dropout: 0.1
encoder_learning_rate: 3.0e-06
encoder_model: XLM-RoBERTa
error_labels:
- minor
- major
final_activation: null
hidden_sizes:
- 8
- 6
input_segments:
- mt
- src
keep_embeddings_frozen: true
layer: mix
layer_norm: true
layer_transformation: sparsemax
layerwise_decay: 0.95
learning_rate: 3.0e-05
load_pretrained_weights: false
local_files_only: false
loss: mse
loss_lambda: 0.65
nr_frozen_epochs: 0.9
optimizer: AdamW
pool: avg
pretrained_model: ../encoder
sent_layer: mix
train_data: []
validation_data: []
warmup_steps: 0
word_layer: 24
word_level_training: false
