# A small OFA and its BPE from scratch, on the generated scenes of `mi-fast demo`. See docs/results.md.
model: scratch:nano
image_size: 64
bins: 33
bpe_size: 1000

mixture: mixed
steps: 3200
batch_size: 32
micro_batch: 32
lr: 1.5e-3
schedule: cosine
warmup: 0.02
betas: [0.9, 0.98]
dropout: 0
label_smoothing: 0

valid_rows_per_task: 8
log_every: 50
