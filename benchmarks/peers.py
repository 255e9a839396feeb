"""Other ways to score (source, hypothesis) pairs with the same encoder, each at its best.

A peer takes lists and gives one score a hypothesis. Like ours, it scores duplicates once and
sorts by length. All but upstream use our model's weights and head, so their scores can be checked.
"""

import copy
import itertools
from argparse import Namespace
from pathlib import Path

import numpy as np
import torch


def pairs_of(lists):
    return [(nbest.source, text) for nbest in lists for text in nbest.texts]


class PairPeer:
    """`encode` gives [batch, length, width] states for the tokenizer's padded arrays."""

    def __init__(self, network, tokenizer, encode, *, own_threads=False):
        self.head, self.tokenizer, self.encode = network.head, tokenizer, encode
        self.after, self.own_threads = len(network.template.after), own_threads

    def __call__(self, lists, batch_size):
        threads = torch.get_num_threads()
        if self.own_threads:  # torch's idle threads would spin on the cores that the peer needs.
            torch.set_num_threads(1)
        try:
            return self._score(lists, batch_size)
        finally:
            torch.set_num_threads(threads)

    @torch.inference_mode()
    def _score(self, lists, batch_size):
        pairs = pairs_of(lists)
        distinct = list(dict.fromkeys(pairs))
        encodings = self.tokenizer(*zip(*distinct, strict=True))
        ids = encodings["input_ids"]
        order = sorted(range(len(ids)), key=lambda i: len(ids[i]))
        scores = {}
        for start in range(0, len(order), batch_size):
            rows = order[start : start + batch_size]
            shape = (len(rows), len(ids[rows[-1]]))
            tokens, mask, segments = (np.zeros(shape, dtype=np.int64) for _ in range(3))
            scored = np.zeros(shape, dtype=bool)
            tokens[:] = self.tokenizer.pad_token_id
            for row, index in enumerate(rows):
                length = len(ids[index])
                tokens[row, :length], mask[row, :length] = ids[index], 1
                if "token_type_ids" in encodings:
                    segments[row, :length] = encodings["token_type_ids"][index]
                hypothesis = encodings.sequence_ids(index).count(1)
                scored[row, length - self.after - hypothesis : length] = True
            states = torch.as_tensor(self.encode(tokens, mask, segments)).float()
            is_scored = torch.from_numpy(scored).to(states.device)
            values = states.new_zeros(shape).masked_scatter_(
                is_scored, self.head(states[is_scored])
            )
            scores.update(zip((distinct[i] for i in rows), values.sum(1).tolist(), strict=True))
        return np.array([scores[pair] for pair in pairs])


class _States(torch.nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids, attention_mask, token_type_ids):
        return self.encoder(input_ids, attention_mask, token_type_ids).last_hidden_state


def transformers_encoder(encoder, dtype):
    model = _States(copy.deepcopy(encoder).to(dtype))
    return lambda *arrays: model(*(torch.from_numpy(a).to(encoder.device) for a in arrays))


def onnx_encoder(encoder, folder: Path, threads, *, int8):
    """With ONNX Runtime's fused BERT operators, and its own dynamic quantization."""
    import onnxruntime

    path = folder / ("int8.onnx" if int8 else "fp32.onnx")
    if not path.exists():
        _export_onnx(encoder, folder)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [node.name for node in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))[0]


def _export_onnx(encoder, folder):
    """Written directly in the fused operators, so no speed hangs on recognising a traced graph."""
    import onnx
    from onnx import TensorProto, helper, numpy_helper
    from onnxruntime.quantization import quantize_dynamic

    config, nodes, weights, numbers = encoder.config, [], [], itertools.count()

    def add(operator, *inputs, outputs=1, domain="com.microsoft", **attributes):
        names = []
        for value in inputs:
            if isinstance(value, torch.Tensor):
                weights.append(numpy_helper.from_array(value.detach().numpy(), f"w{next(numbers)}"))
                value = weights[-1].name
            names.append(value)
        results = [f"v{next(numbers)}" for _ in range(outputs)]
        nodes.append(
            helper.make_node(operator, names, results, results[0], None, domain, **attributes)
        )
        return results[0] if outputs == 1 else results

    def close(block, features, residual):
        product = add("MatMul", features, block.dense.weight.T, domain="")
        norm = (block.LayerNorm.weight, block.LayerNorm.bias, block.dense.bias)
        return add(
            "SkipLayerNormalization", product, residual, *norm, epsilon=config.layer_norm_eps
        )

    names = ["input_ids", "attention_mask", "token_type_ids"]
    tokens, mask, segments = (add("Cast", name, domain="", to=TensorProto.INT32) for name in names)
    tables = encoder.embeddings
    first_position = 0 if config.model_type == "bert" else config.pad_token_id + 1
    hidden, lengths = add(
        "EmbedLayerNormalization",
        tokens,
        segments,
        tables.word_embeddings.weight,
        tables.position_embeddings.weight[first_position:],
        tables.token_type_embeddings.weight,
        tables.LayerNorm.weight,
        tables.LayerNorm.bias,
        mask,
        outputs=2,
        epsilon=config.layer_norm_eps,
    )
    for layer in encoder.encoder.layer:
        parts = [getattr(layer.attention.self, name) for name in ("query", "key", "value")]
        weight, bias = torch.cat([p.weight for p in parts]).T, torch.cat([p.bias for p in parts])
        context = add(
            "Attention", hidden, weight, bias, lengths, num_heads=config.num_attention_heads
        )
        hidden = close(layer.attention.output, context, hidden)
        expanded = add("MatMul", hidden, layer.intermediate.dense.weight.T, domain="")
        hidden = close(
            layer.output, add("BiasGelu", expanded, layer.intermediate.dense.bias), hidden
        )

    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, ["n", "t"]) for name in names]
    output = helper.make_tensor_value_info(
        hidden, TensorProto.FLOAT, ["n", "t", config.hidden_size]
    )
    model = helper.make_model(
        helper.make_graph(nodes, "encoder", inputs, [output], weights),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)],
        ir_version=9,
    )
    onnx.save(model, folder / "fp32.onnx")
    quantize_dynamic(
        model,
        folder / "int8.onnx",
        op_types_to_quantize=["MatMul", "Attention"],
        per_channel=True,
        extra_options={"DefaultTensorType": TensorProto.FLOAT},
    )


def ctranslate2_encoder(encoder, tokenizer, folder: Path, threads):
    import ctranslate2

    if not (folder / "ctranslate2").exists():
        encoder.save_pretrained(folder / "stock")
        tokenizer.save_pretrained(folder / "stock")
        converter = ctranslate2.converters.TransformersConverter(str(folder / "stock"))
        converter.convert(str(folder / "ctranslate2"), quantization="int8")
    model = ctranslate2.Encoder(
        str(folder / "ctranslate2"), compute_type="int8", intra_threads=threads
    )

    def encode(tokens, mask, segments):
        rows, types = (
            [row[:n].tolist() for row, n in zip(array, mask.sum(1), strict=True)]
            for array in (tokens, segments)
        )
        return np.array(model.forward_batch(rows, token_type_ids=types).last_hidden_state)

    return encode


class Upstream:
    """fairseq's DrNMT example with an encoder of the same shape and random weights."""

    def __init__(self, config, tokenizer):
        from fairseq.examples.discriminative_reranking_nmt.models import (
            discriminative_reranking_model as upstream,
        )

        settings = upstream.DiscriminativeNMTRerankerConfig(
            embed_dim=config.hidden_size,
            ffn_embed_dim=config.intermediate_size,
            encoder_layers=config.num_hidden_layers,
            attention_heads=config.num_attention_heads,
            dropout=config.hidden_dropout_prob,
            attention_dropout=config.attention_probs_dropout_prob,
            activation_fn="gelu",
            encoder_normalize_before=True,
            apply_bert_init=True,
        )
        task = Namespace(dictionary=_Dictionary(tokenizer), max_positions=lambda: 512)
        self.model = upstream.DiscriminativeNMTReranker.build_model(settings, task).eval()
        self.tokenizer = tokenizer

    def tokenize(self, pairs):
        sources, texts = (
            self.tokenizer(list(side), add_special_tokens=False)["input_ids"]
            for side in zip(*pairs, strict=True)
        )
        start, end = self.tokenizer.cls_token_id, self.tokenizer.sep_token_id
        return [
            torch.tensor([start, *s, end, *t, end]) for s, t in zip(sources, texts, strict=True)
        ]

    def forward(self, rows):
        tokens = torch.nn.utils.rnn.pad_sequence(rows, True, self.tokenizer.pad_token_id)
        tokens = tokens.to(next(self.model.parameters()).device)
        vectors = self.model.sentence_forward(self.model(tokens, None), tokens)
        return self.model.classification_forward(vectors).flatten()

    @torch.inference_mode()
    def __call__(self, lists, batch_size):
        rows = sorted(self.tokenize(list(dict.fromkeys(pairs_of(lists)))), key=len)
        for start in range(0, len(rows), batch_size):
            self.forward(rows[start : start + batch_size])


class _Dictionary:
    def __init__(self, tokenizer):
        self.tokenizer = tokenizer

    def __len__(self):
        return len(self.tokenizer)

    def pad(self):
        return self.tokenizer.pad_token_id

    def eos(self):
        return self.tokenizer.sep_token_id
