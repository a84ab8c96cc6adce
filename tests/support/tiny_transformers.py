"""Tiny models and data for the Trainer."""

import torch
import transformers
from transformers import BertForSequenceClassification, BertForTokenClassification, GPT2LMHeadModel

VOCABULARY = 13
MODES = {
    "whole": {},
    "whole, not joined": {"eval_do_concat_batches": False},
    "whole, preprocessed": {"preprocess": True},
    "batches": {"batch_eval_metrics": True},
    "batches, preprocessed": {"batch_eval_metrics": True, "preprocess": True},
}


def language_model():
    torch.manual_seed(0)
    sizes = {"vocab_size": VOCABULARY, "n_positions": 16, "n_embd": 8, "n_layer": 1, "n_head": 1}
    return GPT2LMHeadModel(transformers.GPT2Config(**sizes, initializer_range=0.5, bos_token_id=0, eos_token_id=0))


def encoder(per_token=False, **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=VOCABULARY, initializer_range=1.0, **sizes, **options)
    return (BertForTokenClassification if per_token else BertForSequenceClassification)(config)


def texts(count=11, label=None, seed=0):
    """Of uneven length. Without `label`, the labels are the tokens, less a prompt of two."""
    generator = torch.Generator().manual_seed(seed)
    ids = [torch.randint(VOCABULARY, (4 + 5 * index % 7,), generator=generator) for index in range(count)]
    label = label or (lambda each: torch.cat([torch.full((2,), -100), each[2:]]))
    return [{"input_ids": each, "attention_mask": torch.ones_like(each), "labels": label(each)} for each in ids]


def collate(samples):
    def join(name):
        values = [sample[name] for sample in samples]
        padding = -100 if name == "labels" else 0
        return torch.nn.utils.rnn.pad_sequence(values, True, padding) if values[0].ndim else torch.stack(values)

    return {name: join(name) for name in samples[0]}


def one_by_one(model, samples):
    """The model's outputs with no Trainer, batch or padding involved."""
    with torch.no_grad():
        return [model.eval()(**collate([sample])) for sample in samples]


def trainer(model, folder, *, score=None, preprocess=False, seq2seq=False, callbacks=None, data=None, **arguments):
    defaults = {"per_device_eval_batch_size": 4, "use_cpu": True, "report_to": "none", "save_strategy": "no"}
    kind = "Seq2Seq" if seq2seq else ""
    return getattr(transformers, f"{kind}Trainer")(
        model,
        getattr(transformers, f"{kind}TrainingArguments")(str(folder), disable_tqdm=True, **defaults | arguments),
        data_collator=collate,
        train_dataset=data,
        eval_dataset=texts(),
        compute_metrics=score,
        preprocess_logits_for_metrics=score.preprocess if preprocess else None,
        callbacks=callbacks,
    )
