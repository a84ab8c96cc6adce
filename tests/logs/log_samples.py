"""Invented logs in each format. All show a slow start and then the same six windows, so each right value is known."""

from typing import NamedTuple

SLOWDOWN = (4.0, 1.0, 1.024, 0.976, 1.0, 1.0, 1.0)  # of each window; the median after the first is 1


class Sample(NamedTuple):
    format: str
    steady: dict  # at a speed of 1
    final: dict
    line: object  # (window, step, rate, loss) -> text; `rate` is 1,250 a second when steady
    head: str = ""
    tail: str = ""

    def text(self, speed=1.0):
        lines = [self.line(at, 100 * (at + 1), 1250 * speed / slow, 2.5 - at / 4) for at, slow in enumerate(SLOWDOWN)]
        return self.head + "\n".join(lines) + "\n" + self.tail


def clock(seconds):
    return f"{int(seconds) // 60:02}:{int(seconds) % 60:02}"


def elapsed(window, rate, seconds):
    """Since the start, where a steady window takes `seconds`."""
    return sum(SLOWDOWN[: window + 1]) * seconds * 1250 / rate / SLOWDOWN[window]


SAMPLES = {
    "mxnet": Sample(
        "mxnet",
        {"samples_per_s": 1250, "epoch_s": 61.5},
        {"loss": 1, "accuracy": 0.75, "val_accuracy": 0.625},
        lambda w, s, r, x: f"INFO:root:Epoch[2] Batch [{s - 100}-{s}]\tSpeed: {r:.2f} samples/sec\tcross-entropy={x:f}",
        tail="INFO:root:Epoch[2] Train-accuracy=0.750000\nINFO:root:Epoch[2] Time cost=61.500\n"
        "INFO:root:Epoch[2] Validation-accuracy=0.625000\nINFO:root:Epoch[2] Validation-top_k_accuracy_5=0.900000\n",
    ),
    "mxnet without a metric": Sample(
        "mxnet",
        {"samples_per_s": 1250},
        {},
        lambda w, s, r, x: f"INFO:root:Iter[{w // 3}] Batch [{50 + w % 3 * 50}]\tSpeed: {r:.2f} samples/sec",
    ),
    "gluoncv cifar": Sample(
        "mxnet",
        {"epoch_s": 8},
        {"loss": 1, "accuracy": 0.5, "val_accuracy": 0.25},
        lambda w, s, r, x: f"[Epoch {w}] train=0.500000 val=0.250000 loss={x:f} time: {10000 / r:f}",
    ),
    "gluoncv": Sample(
        "mxnet",
        {"samples_per_s": 1250, "epoch_s": 90.25},
        {"accuracy": 0.75, "val_accuracy": 0.6},
        lambda w, s, r, x: f"Epoch[0] Batch [{s - 1}]\tSpeed: {r:f} samples/sec\ttop1-err={x / 4:f}\tlr=0.100000",
        tail="[Epoch 0] speed: 900 samples/sec\ttime cost: 90.250000\n[Epoch 0] validation: err-top1=0.400000 "
        "err-top5=0.1\n",
    ),
    "gluoncv detection": Sample(
        "mxnet",
        {"samples_per_s": 1250},
        {"loss": 1},
        lambda w, s, r, x: f"[Epoch 7][Batch {s}], Speed: {r:.3f} samples/sec, CrossEntropy={x:.3f}, SmoothL1=0.500",
    ),
    "sockeye 1": Sample(
        "sockeye",
        {"samples_per_s": 1250, "tokens_per_s": 25000, "steps_per_s": 12.5},
        {"perplexity": 1, "val_perplexity": 3.5},
        lambda w, s, r, x: (
            f"[INFO:sockeye.training] Epoch[{w // 4}] Batch [{s}]\tSpeed: {r:.2f} samples/sec "
            f"{20 * r:.2f} tokens/sec {r / 100:.2f} updates/sec\tperplexity={x:f}"
        ),
        tail="[INFO:sockeye.training] Checkpoint [1]\tUpdates=700 Epoch=1 Samples=9 Time-cost=99.000 "
        "Updates/sec=7.071\n"
        "[INFO:sockeye.training] Checkpoint [1]\tValidation-perplexity=3.500000\n",
    ),
    "sockeye 3": Sample(
        "sockeye",
        {"samples_per_s": 1250, "tokens_per_s": 25000, "steps_per_s": 12.5},
        {"perplexity": 1},
        lambda w, s, r, x: (
            f"[INFO:sockeye.training] E=0 B={s}\ts/sec={r:.2f} tok/sec={20 * r:.2f} u/sec={r / 100:.2f}\tppl={x:f}"
        ),
    ),
    "singa": Sample(
        "singa",
        {"epoch_s": 8},
        {"loss": 1, "accuracy": 0.5, "val_accuracy": 0.25},
        lambda w, s, r, x: (
            f"Starting Epoch {w}:\nTraining loss = {x:f}, training accuracy = 0.500000\n"
            f"Evaluation accuracy = 0.250000, Elapsed Time = {10000 / r:f}s"
        ),
    ),
    "fairseq json": Sample(
        "fairseq",
        {"tokens_per_s": 1250, "steps_per_s": 2.5},
        {"loss": 1, "perplexity": 9.5, "val_loss": 4.5},
        lambda w, s, r, x: (
            f'[2024-01-02 03:04:05,678][train_inner][INFO] - {{"epoch": 1, "update": 0.{w}, "nll_loss": "7", '
            f'"loss": "{x}", "ppl": "9.5", "wps": "{r:.1f}", "ups": "{r / 500:.2f}", "num_updates": "{s}", '
            f'"loss_scale": "8"}}'
        ),
        tail='[valid][INFO] - {"epoch": 1, "valid_loss": "4.5", "valid_wps": "9000", "valid_num_updates": "700"}\n',
    ),
    "fairseq simple": Sample(
        "fairseq",
        {"tokens_per_s": 1250, "steps_per_s": 2.5},
        {"loss": 1.5, "val_loss": 4.5},
        lambda w, s, r, x: (
            f"2024-01-02 03:04:05 | INFO | train_inner | epoch 001:  {s:5} / 700 loss={x}, wps={r:.1f}, "
            f"ups={r / 500:.2f}, wpb=500, num_updates={s}, wall=9"
        ),
        tail="| INFO | valid | epoch 001 | valid on 'valid' subset | loss 4.5 | wps 9000 | num_updates 700\n"
        "| INFO | train | epoch 001 | loss 1.5 | wps 800 | ups 1.6 | num_updates 700 | wall 9\n",
    ),
    "fairseq tqdm": Sample(
        "fairseq",
        {"tokens_per_s": 1250, "steps_per_s": 2.5},
        {"loss": 1},
        lambda w, s, r, x: (
            f"epoch 003:  {s // 9}%|█▍ | {s}/900 [00:40<02:00,  2.31it/s, loss={x}, wps={r:.1f}, "
            f"ups={r / 500:.2f}, num_updates={s + 1800}]"
        ),
    ),
    "trainer": Sample(
        "huggingface",
        {"steps_per_s": 12.5, "samples_per_s": 77.5},
        {"loss": 1, "val_loss": 1.25, "val_accuracy": 0.5},
        lambda w, s, r, x: (
            f" {s // 7}%|███▌   | {s}/700 [{clock(elapsed(w, r, 8))}<00:10, {r / 100:5.2f}it/s]\n"
            f"{{'loss': {x}, 'grad_norm': 0.5, 'learning_rate': 2e-05, 'epoch': 0.{w + 1}}}"
        ),
        head="Map: 100%|██████| 9000/9000 [05:00<00:00, 30.00 examples/s]\n"
        "Loading checkpoint shards:  50%|███   | 1/2 [09:00<09:00, 540.00s/it]\n",
        tail="{'train_runtime': 80.5, 'train_samples_per_second': 77.5, 'train_steps_per_second': 8.7, "
        "'train_loss': 1.9}\n"
        " 50%|███   | 40/80 [00:01<00:01, 40.00it/s]\n100%|██████| 80/80 [00:02<00:00, 40.00it/s]\n"
        "{'eval_loss': 1.25, 'eval_accuracy': 0.5, 'eval_samples_per_second': 640.0, 'epoch': 1.0}\n",
    ),
    "trainer tokens": Sample(
        "huggingface",
        {"tokens_per_s": 1250},
        {"loss": 1},
        lambda w, s, r, x: (
            f"{{'loss': '{x}', 'learning_rate': '2e-05', 'epoch': '0.01', 'num_input_tokens_seen': {125 * s}, "
            f"'train_runtime': '{elapsed(w, r, 10):.5g}', 'train_tokens_per_second': "
            f"'{125 * s / elapsed(w, r, 10):.4g}'}}"
        ),
    ),
    "keras 1": Sample(
        "keras",
        {"epoch_s": 1000},
        {"loss": 1, "accuracy": 0.5},
        lambda w, s, r, x: f"Epoch {w + 1}/7\n - {1250000 / r:.0f}s - loss: {x:.4f} - acc: 0.5000",
    ),
    "keras 2.2": Sample(
        "keras",
        {"samples_per_s": 1250, "epoch_s": 40},
        {"loss": 1},
        lambda w, s, r, x: (
            f"Epoch {w + 1}/7\n  640/50000 [..........] - ETA: 9s - loss: 9.0000\n"
            f"50000/50000 [==========] - {50000 / r:.0f}s {1e6 / r:.0f}us/step - loss: {x:.4f}"
        ),
        head="Train on 50000 samples, validate on 100 samples\n",
        tail="100/100 [==========] - 0s 90us/step\n",
    ),
    "keras quiet": Sample(
        "keras",
        {"steps_per_s": 1250, "epoch_s": 0.8},
        {"loss": 1, "val_loss": 3},
        lambda w, s, r, x: (
            f"Epoch {w + 1}/7\n1000/1000 - 1s - loss: {x:.4f} - val_loss: 3.0000 - {1e6 / r:.0f}ms/epoch - "
            f"{1e6 / r:.0f}us/step"
        ),
        tail="32/32 - 0s - loss: 7.0000 - 9ms/epoch - 281us/step\n",
    ),
    "keras 3": Sample(
        "keras",
        {"steps_per_s": 1.25, "epoch_s": 400},
        {"loss": 1, "accuracy": 0.5, "val_loss": 3},
        lambda w, s, r, x: (
            f"Epoch {w + 1}/7\n  1/500 ━━━━━━━━━━ 59s 5s/step - loss: 9.0000\n"
            f"500/500 ━━━━━━━━━━ {5e5 / r:.0f}s {1e6 / r:.0f}ms/step - sparse_categorical_accuracy: 0.5000 - "
            f"loss: {x:.4f} - "
            "val_loss: 3.0000"
        ),
        tail="63/63 ━━━━━━━━━━ 1s 12ms/step - loss: 7.0000\n",
    ),
    "tqdm": Sample(
        "tqdm",
        {"steps_per_s": 0.125},
        {"loss": 1},
        lambda w, s, r, x: (
            f"Epoch 1: {s // 7:3}%|##5  | {s}/700 [{clock(elapsed(w, r, 80))}<09:10, {1e4 / r:5.2f}s/it, loss={x}]\n"
            "Evaluating:  50%|##   | 5/10 [20:01<00:01, 40.00it/s]"
        ),
    ),
    "lightning": Sample(
        "lightning",
        {"steps_per_s": 125},
        {"loss": 1, "val_accuracy": 0.5},
        lambda w, s, r, x: (
            f"Epoch 0: {s // 7:3}%|██▌  | {s}/700 [{clock(elapsed(w, r, 0.8))}<00:10, "
            f"{s / elapsed(w, r, 0.8):.2f}it/s, v_num=0, train_loss_step={x:.3f}, val_acc=0.500]"
        ),
        head="Sanity Checking DataLoader 0: 100%|█████| 2/2 [00:00<00:00, 99.00it/s]\n",
        tail="Validation DataLoader 0: 100%|█████| 700/700 [01:00<00:00, 11.67it/s]\n",
    ),
    "lightning without a length": Sample(
        "lightning",
        {"steps_per_s": 125},
        {"loss": 1},
        lambda w, s, r, x: (
            f"Epoch 0: |          | {s}/? [{clock(elapsed(w, r, 0.8))}<00:00, "
            f"{s / elapsed(w, r, 0.8):.2f}it/s, v_num=0, train_loss={x:.3f}]"
        ),
        tail="Validation DataLoader 0: |          | 900/? [01:00<00:00, 15.00it/s]\n",
    ),
    "tqdm with scaled units": Sample(
        "tqdm",
        {"tokens_per_s": 1.25e6},
        {},
        lambda w, s, r, x: f"Epoch 1: {s // 7}%|█ | {s / 100:.2f}M/7.00M [00:0{w + 1}<00:05, {r / 1000:.4g}Mtok/s]",
    ),
    "lightning rich": Sample(
        "lightning",
        {"steps_per_s": 12.5},
        {"loss": 1},
        lambda w, s, r, x: (
            f"Epoch {w}/6  ━━━━━━━━━━━━ 90/90 0:00:07 • 0:00:00 {r / 100:.2f}it/s v_num: 0.000 loss: {x:.3f}"
        ),
    ),
    "timm": Sample(
        "timm",
        {"samples_per_s": 1250},
        {"loss": 1, "val_loss": 1.5, "val_accuracy": 61.25},
        lambda w, s, r, x: (
            f"Train: 4 [{s - 100:4}/601 ({s // 7:3}%)]  Loss: {x:#.3g} (2.00)  Time: {256 / r:.3f}s, {r:7.2f}/s  "
            "(0.900s,  284.44/s)  LR: 1.000e-03  Data: 0.004 (0.020)"
        ),
        tail="Test: [   0/39]  Time: 0.900 (0.900)  Loss:  0.500 ( 0.500)  Acc@1: 90.000 (90.000)  Acc@5: 99.000 "
        "(99.000)\n"
        "Test: [  39/39]  Time: 0.020 (0.100)  Loss:  2.000 ( 1.500)  Acc@1: 50.000 (61.250)  Acc@5: 75.000 (80.000)\n",
    ),
    "nanogpt": Sample(
        "nanogpt",
        {"steps_per_s": 1.25},
        {"loss": 1.125, "val_loss": 1.25},
        lambda w, s, r, x: f"iter {s - 100}: loss {x:.4f}, time {1e6 / r:.2f}ms, mfu 31.00%",
        tail="step 650: train loss 1.1250, val loss 1.2500\n",
    ),
    "megatron": Sample(
        "megatron",
        {"samples_per_s": 20, "steps_per_s": 1.25},
        {"loss": 1, "val_loss": 2, "val_perplexity": 7.389},
        lambda w, s, r, x: (
            f" [2024-01-02 03:04:05] iteration {s:8}/    9000 | consumed samples: {16 * s:8} | elapsed time per "
            f"iteration (ms): {1e6 / r:.1f} | global batch size:    16 | lm loss: {x:E} | loss scale: 8.0 | number of "
            "skipped iterations:   0 |\ntime (ms) | forward-compute: 90.00 | optimizer: 9.00"
        ),
        tail=" validation loss at iteration 700 | lm loss value: 2.000000E+00 | lm loss PPL: 7.389000E+00 |\n",
    ),
    "megatron deepspeed": Sample(
        "megatron",
        {"samples_per_s": 2, "steps_per_s": 0.125},
        {"loss": 1},
        lambda w, s, r, x: (
            f"[default7]: iteration {s}/ 9000 | elapsed time per iteration (s): {1e4 / r:.2f} | global batch "
            f"size: 16 | lm loss: {x:E} | samples per second: 0.002 |\nRunningAvgSamplesPerSec=9.0, "
            "CurrSamplesPerSec=9.5"
        ),
    ),
    "gpt-neox": Sample(
        "megatron",
        {"samples_per_s": 1250, "steps_per_s": 1.25},
        {"loss": 1, "val_loss": 2},
        lambda w, s, r, x: (
            f" samples/sec: {r:.3f} | iteration {s:8}/ 9000 | elapsed time per iteration (ms): {1e6 / r:.1f} | "
            f"lm_loss: {x:E} |"
        ),
        tail=" validation results at iteration 700 | lm_loss value: 2.000000E+00 |\n"
        " validation results at the end of training for test data | lm_loss value: 3.000000E+00 |\n",
    ),
    "torchtitan": Sample(
        "torchtitan",
        {"tokens_per_s": 1250},
        {"loss": 1, "val_loss": 3},
        lambda w, s, r, x: (
            f"[titan] 2025-01-02 03:04:05,678 - root - INFO - step: {s}  loss: {x:8.5f}  grad_norm:  0.5000  "
            f"memory: 40.00GiB(50.00%)  tps: {round(r):,}  tflops: 300.00  mfu: 30.00%"
        ),
        tail="[titan] - root - INFO - validate step: 700  loss:  3.0000  memory: 40.00GiB(50.00%)  tps: 9,000\n",
    ),
    "mmengine": Sample(
        "mmengine",
        {"steps_per_s": 1.25},
        {"loss": 1, "val_accuracy": 71.5},
        lambda w, s, r, x: (
            f"01/02 03:04:05 - mmengine - INFO - Epoch(train)  [3][{s}/700]  lr: 1.0000e-02  eta: 0:10:00  "
            f"time: {1000 / r:.4f}  data_time: 0.0100  memory: 900  loss: {x:.4f}  loss_cls: 0.2000"
        ),
        tail="01/02 03:04:09 - mmengine - INFO - Epoch(val) [3][50/50]  accuracy/top1: 71.5000  accuracy/top5: "
        "90.0000  "
        "data_time: 0.0010  time: 0.0200\n",
    ),
    "mmcv": Sample(
        "mmengine",
        {"steps_per_s": 1.25},
        {"loss": 1},
        lambda w, s, r, x: (
            f"mmseg - INFO - Iter [{s}/8000]\tlr: 1.000e-02, eta: 1 day, 0:10:00, time: {1000 / r:.3f}, "
            f"data_time: 0.010, decode.loss_ce: 0.2000, aux.loss: 0.1000, loss: {x:.4f}"
        ),
    ),
    "mmengine json": Sample(
        "mmengine",
        {"steps_per_s": 1.25},
        {"loss": 1},
        lambda w, s, r, x: (
            f'{{"lr": 0.01, "data_time": 0.01, "loss": {x}, "time": {1000 / r:.4f}, "epoch": 1, "step": {s}}}'
        ),
        tail='{"coco/bbox_mAP": 0.25, "data_time": 0.01, "time": 0.02, "step": 1}\n',
    ),
    "mmcv json": Sample(
        "mmengine",
        {"steps_per_s": 1.25},
        {"loss": 1},
        lambda w, s, r, x: (
            f'{{"mode": "train", "epoch": 1, "iter": {s}, "lr": 0.01, "data_time": 0.01, "loss": {x}, '
            f'"time": {1000 / r:.4f}}}'
        ),
        tail='{"mode": "val", "epoch": 1, "iter": 9, "lr": 0.01, "data_time": 0.01, "time": 0.02}\n',
    ),
    "estimator on a TPU": Sample(
        "estimator",
        {"samples_per_s": 40000, "steps_per_s": 1250},
        {"loss": 1},
        lambda w, s, r, x: (
            f"INFO:tensorflow:global_step/sec: {r:g}\nINFO:tensorflow:examples/sec: {32 * r:g}\n"
            f"INFO:tensorflow:step = {s + 1}, loss = {x} (0.080 sec)"
        ),
    ),
    "estimator": Sample(
        "estimator",
        {"steps_per_s": 1250},
        {"loss": 1, "val_loss": 1.5, "val_accuracy": 0.5},
        lambda w, s, r, x: (
            f"INFO:tensorflow:global_step/sec: {r:g}\nINFO:tensorflow:loss = {x}, step = {s + 1} (0.080 sec)"
        ),
        head="INFO:tensorflow:loss = 9.0, step = 1\n",
        tail="INFO:tensorflow:Saving dict for global step 701: accuracy = 0.5, global_step = 701, loss = 1.5\n",
    ),
    "number first": Sample(
        "generic",
        {"tokens_per_s": 1250},
        {"loss": 1, "val_loss": 1.5},
        lambda w, s, r, x: f"step {s:4}/900 | loss {x:f} | lr 1.00e-04 | 12.5% MFU | {r:.0f} tok/s",
        head="fetching /data/samples/shard0 at 90 MB/s\n",
        tail="val loss 1.500000\n",
    ),
    "unit first": Sample(
        "generic",
        {"samples_per_s": 1250, "tokens_per_s": 12500},
        {"loss": 1},
        lambda w, s, r, x: (
            f'{{"step": {s}, "loss": {x}, "images_per_sec": {r:.2f}, "tokens_per_second": {10 * r:.1f}}}'
        ),
        tail='{"eval_samples_per_second": 9000.0}\n',
    ),
    "no steps": Sample(
        "generic",
        {"samples_per_s": 1250},
        {"val_accuracy": 0.9},
        lambda w, s, r, x: f"{r + (w - 4) / 100:.2f} samples/sec",
        tail="validation: 9000 samples/sec\nval accuracy: 0.9000\n",
    ),
    "meter": Sample(
        "hotloop",
        {"samples_per_s": 1250, "steps_per_s": 12.5},
        {"loss": 1, "val_accuracy": 0.5},
        lambda w, s, r, x: (
            f"[meter] epoch 1 batch {s}{'' if w else ' (warm-up)'}: {r:.5g} samples/s, {r / 100:.5g} updates/s, "
            f"loss={x}, data 5%\nEpoch 0: 10%|█ | {s}/900 [00:09<00:10, 3.00it/s, v_num=0]"
        ),
        tail="[meter] evaluation at batch 700: accuracy=0.5\n",
    ),
}
