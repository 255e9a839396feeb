"""Our models beside transformers or fairseq on a GPU, in the same precision. See check_gpu.py.

    python benchmarks/gpu.py PART cuda|pretended|cpu FIGURES.jsonl

The lists are the demo's, the tokenizers are learned from them, and the models have random weights
in real shapes. Without a real GPU they are tiny, which tests this script and measures nothing.
"""

import copy
import json
import logging
import os
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import peers
import sentencepiece
import speed
import torch
import transformers

from fairseq_ext import FeatureSpec, ScoringOptions, fuse_encoder, read_lists
from fairseq_ext.engine.attention import without_cudnn_attention
from fairseq_ext.engine.encoder import encode_tokens
from fairseq_ext.engine.encoder_input import EncoderInput
from fairseq_ext.engine.packing import Packing
from fairseq_ext.features.base import Feature
from fairseq_ext.features.spec import load_feature
from fairseq_ext.lists.lines import in_chunks
from fairseq_ext.models.comet.checkpoint import REGRESSION, CometSettings
from fairseq_ext.models.comet.metric import Regression
from fairseq_ext.models.encoder.network import EncoderReranker, EncoderSettings
from fairseq_ext.models.learned_metrics.published import Published
from fairseq_ext.models.lm.linearized.conversion import LinearSettings, linearize
from fairseq_ext.models.scorer import RerankerScorer
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation.generator import EngineDecoder, Generator
from fairseq_ext.models.translation.network import TranslationReranker
from fairseq_ext.models.writer import Writer
from fairseq_ext.tuning.metrics.learned import Triple

DEMO = Path(__file__).parent.parent / "examples" / "demo" / "data"
LISTS = list(read_lists(DEMO / "train.nbest", DEMO / "train.src"))
TEXTS = [text for nbest in LISTS for text in (nbest.source, *nbest.texts)]
ENCODERS = {"MiniLM-L12": {"hidden_size": 384, "intermediate_size": 1536}, "BERT base": {}}
T5_BASE = {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12}
SMOLLM2 = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
SMOLLM2 |= {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152}
TINY = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
TINY_T5 = {"d_model": 32, "d_ff": 32, "num_layers": 1, "num_heads": 2, "vocab_size": 4200}
TINY_FAIRSEQ = " ".join(
    f"--{half}-layers 1 --{half}-embed-dim 32 --{half}-ffn-embed-dim 32 --{half}-attention-heads 2"
    for half in ("encoder", "decoder")
)
LEARNED_PIECES = 4000


@dataclass
class Bench:
    device: torch.device
    figures: Path
    is_real: bool

    @property
    def is_cuda(self):
        return self.device.type == "cuda"

    @property
    def precision(self):
        return "bf16" if self.is_cuda and torch.cuda.is_bf16_supported(False) else "fp32"

    @property
    def dtype(self):
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    def size(self, real, tiny):
        return real if self.is_real else tiny

    def compare(self, title, ours, *theirs, target=None, peer_name="transformers"):
        """The peer is judged by the best of its settings."""
        own, peer = self._measure(ours), min(map(self._measure, theirs), key=lambda m: m["seconds"])
        figure = {"what": title, "precision": self.precision, "ours": own, peer_name: peer}
        figure |= {"ratio": round(peer["seconds"] / own["seconds"], 2), "target": target}
        if not self.is_real:
            figure |= {"what": f"a tiny stand-in for {title}", "target": None}
        print(json.dumps(figure), flush=True)
        with self.figures.open("a") as file:
            print(json.dumps(figure), file=file)

    def _measure(self, run):
        """The best of several runs after a warm-up. Memory is the peak above what was held."""
        self._seconds(run)
        if not self.is_real:
            return {"seconds": self._seconds(run)}
        torch.cuda.reset_peak_memory_stats()
        held, times = torch.cuda.memory_allocated(), []
        while sum(times) < 3 and len(times) < 30:
            times.append(self._seconds(run))
        peak = (torch.cuda.max_memory_allocated() - held) / 2**30
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            self._seconds(run)
        kernels = sum(event.self_device_time_total for event in profile.key_averages()) / 1e6
        return {
            "seconds": min(times),
            "peak_gib": round(peak, 2),
            "busy": round(kernels / min(times), 2),
        }

    def _seconds(self, run):
        start = time.perf_counter()
        run()
        if self.is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - start


def training_step(model, loss):
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-5, fused=True)

    def step(*inputs):
        loss(*inputs).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def learned(tokenizer):
    return tokenizer.train_new_from_iterator(TEXTS, LEARNED_PIECES, show_progress=False)


def encoder(bench):
    """Forward, backward and AdamW with dropout, on batches that wait in the device's memory."""
    stock = transformers.BertModel(transformers.BertConfig(**bench.size({}, TINY)), False)
    stock.to(bench.device, bench.dtype)
    fused = fuse_encoder(copy.deepcopy(stock))
    ours = training_step(fused, lambda inputs: encode_tokens(fused, inputs).float().square().mean())
    theirs = training_step(stock, lambda *inputs: stock(*inputs)[0].float().square().mean())
    pairs = peers.pairs_of(LISTS)[::16][: bench.size(512, 8)]
    tokenizer = learned(transformers.BertTokenizer())
    real = [len(ids) for ids in tokenizer(*zip(*pairs, strict=True))["input_ids"]]
    for title, lengths, target in (("32 x 128", [128] * 32, None), ("real lengths", real, 2.1)):
        is_token = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
        rows = torch.randint(1, LEARNED_PIECES, is_token.shape)
        tokens, positions = rows[is_token], is_token.nonzero()[:, 1]
        packed = EncoderInput(
            tokens, positions, 0 * tokens, Packing.of_sequences(lengths).with_blocks()
        )
        padded = (rows.to(bench.device), is_token.long().to(bench.device))
        steps = (partial(ours, packed.to(bench.device)), partial(theirs, *padded))
        bench.compare(f"training BERT base, {title}", *steps, target=target)


def scoring(scorer, lists):
    chunks = in_chunks(lists, lambda nbest: len(nbest.hypotheses), Feature.chunk)
    return np.concatenate([row for chunk in scorer.score_chunks(chunks) for row in chunk])


def lists(bench):
    """From texts to scores. The peer sorts by length and scores each distinct pair once."""
    tokenizer = learned(transformers.BertTokenizer())
    # Each copy gets other sources, or the peer would score it for nothing.
    copies = [replace(n, source=f"{i} {n.source}") for i in range(8) for n in LISTS]
    chosen = copies[: bench.size(None, 8)]
    for name, shape in bench.size(ENCODERS, {"BERT base": TINY}).items():
        model = transformers.BertModel(transformers.BertConfig(**shape))
        network = EncoderReranker.from_encoder(model, tokenizer, EncoderSettings("pair"))
        network.to(bench.device).eval()
        peer = peers.PairPeer(network, tokenizer, peers.transformers_encoder(model, bench.dtype))
        exact = peers.PairPeer(network, tokenizer, peers.transformers_encoder(model, torch.float32))
        found = scoring(RerankerScorer(network), chosen[:8])
        np.testing.assert_allclose(found, exact(chosen[:8], 128), atol=1e-3)
        for encoding, target in (("tree", 5), ("pair", None)):
            own = speed.variant(network, encoding).to(bench.device)
            speed.set_precision(own, bench.precision)
            bench.compare(
                f"scoring {len(chosen)} lists with {name}, as {encoding}s",
                partial(scoring, RerankerScorer(own), chosen),
                *(partial(peer, chosen, size) for size in (512, 2048)),
                target=target,
            )


def translator(bench):
    """The peer takes the mean log-probability of each hypothesis, in padded rows."""
    tokenizer = learned(transformers.T5Tokenizer())
    config = transformers.T5Config(decoder_start_token_id=0, **bench.size(T5_BASE, TINY_T5))
    stock = transformers.T5ForConditionalGeneration(config)
    with tempfile.TemporaryDirectory() as folder:
        stock.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        network = TranslationReranker.from_pretrained(ModelSpec.parse(folder, ""))

    def stock_scores(pairs):
        sources, texts = map(list, zip(*pairs, strict=True))
        rows = tokenizer(sources, text_target=texts, padding=True, return_tensors="pt")
        labels = rows.to(bench.device).pop("labels")
        logits = stock(**rows, decoder_input_ids=stock._shift_right(labels), use_cache=False).logits
        losses = torch.nn.functional.cross_entropy(
            logits.mT.float(), labels, ignore_index=0, reduction="none"
        )
        return -losses.sum(1) / (labels != 0).sum(1)

    @torch.inference_mode()
    def peer(chosen, size):
        pairs = sorted(set(peers.pairs_of(chosen)), key=lambda pair: len(pair[0]) + len(pair[1]))
        batches = [
            stock_scores(pairs[first : first + size]) for first in range(0, len(pairs), size)
        ]
        scores = dict(zip(pairs, torch.cat(batches).tolist(), strict=True))
        return [scores[pair] for pair in peers.pairs_of(chosen)]

    for model in (stock, network):
        model.to(bench.device).eval()
    found = scoring(RerankerScorer(network), LISTS[:4])
    np.testing.assert_allclose(found, peer(LISTS[:4], 64), rtol=1e-3)
    for model in (stock, network):
        model.to(bench.dtype)
    chosen, scorer = (
        LISTS[: bench.size(None, 4)],
        RerankerScorer(network, network.translator.batch_tokens),
    )
    bench.compare(
        f"scoring {len(chosen)} lists with T5 base",
        partial(scoring, scorer, chosen),
        *(partial(peer, chosen, size) for size in (256, 1024)),
    )
    batch = network.layout.collate(network.layout.tokenize(chosen[:32]))
    bench.compare(
        f"training T5 base on {len(chosen[:32])} lists",
        without_cudnn_attention()(training_step(network, lambda: -network(batch).mean())),
        training_step(stock, lambda: -stock_scores(peers.pairs_of(chosen[:32])).mean()),
    )


def generation(bench):
    """A model with random weights never ends a sentence, so both sides write as many tokens."""
    tokenizer = learned(transformers.T5Tokenizer())
    config = transformers.T5Config(decoder_start_token_id=0, **bench.size(T5_BASE, TINY_T5))
    stock = transformers.T5ForConditionalGeneration(config)
    sources = [nbest.source for nbest in LISTS[: bench.size(256, 4)]]
    search, options = Search(8, max_length=16), ScoringOptions(str(bench.device), bench.precision)
    with tempfile.TemporaryDirectory() as folder:
        stock.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        os.environ["XDG_CACHE_HOME"] = f"{folder}/.cache"
        ours = Generator(ModelSpec.parse(folder, ""), options, search, sources)
    assert isinstance(ours.decode, EngineDecoder), "the engine does not run this model"
    stock.to(bench.device, bench.dtype).eval()
    segments = [each for text in sources for each in ours.reader.source(text).segments]

    def peer():
        rows = tokenizer(sources, padding=True, return_tensors="pt").to(bench.device)
        ids = stock.generate(**rows, num_beams=8, num_return_sequences=8, max_new_tokens=16)
        return tokenizer.batch_decode(ids, skip_special_tokens=True)

    title = f"decoding {len(sources)} sentences with T5 base"
    bench.compare(title, partial(ours, segments, range(len(segments))), peer)


def fairseq(bench):
    """fairseq's transformer, beside fairseq's own scorer and search."""
    import fairseq_model  # The other parts need no fairseq.

    chosen, beam = LISTS[: bench.size(256, 2)], bench.size(16, 2)
    options = ScoringOptions(str(bench.device), bench.precision)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = f"{folder}/.cache"
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(set(TEXTS)),
            model_prefix=f"{folder}/pieces",
            model_type="bpe",
            vocab_size=LEARNED_PIECES,
            character_coverage=1,
            minloglevel=2,
        )
        shape = bench.size("", TINY_FAIRSEQ)
        stock = fairseq_model.Stock(Path(folder), f"{folder}/pieces.model", shape)
        forward = FeatureSpec("forward", f"{folder}/model.pt")
        exact = load_feature(forward, replace(options, precision="fp32"))
        scorer = load_feature(forward, options)
        writer = Writer(forward.model, Search(beam, max_length=fairseq_model.LENGTH), [], options)
    assert scorer.network.engine, "the engine does not run this model"
    stock.model.to(bench.device)
    np.testing.assert_allclose(scoring(exact, chosen[:2]), stock.score(4000, chosen[:2]), rtol=1e-3)
    stock.model.to(bench.dtype)
    bench.compare(
        f"scoring {len(chosen)} lists with fairseq's transformer",
        partial(scoring, scorer, chosen),
        *(partial(stock.score, tokens, chosen) for tokens in (8000, 32000)),
        peer_name="fairseq",
    )
    bench.compare(
        f"decoding {len(chosen)} sentences with fairseq's transformer",
        partial(fairseq_model.generate, writer, chosen),
        *(partial(stock.generate, beam, tokens, chosen) for tokens in (2000, 8000)),
        peer_name="fairseq",
    )


def linear(bench):
    """One pass over a sequence, with logits for its last token."""
    config = transformers.LlamaConfig(max_position_embeddings=32768, **bench.size(SMOLLM2, TINY))
    stock = transformers.LlamaForCausalLM(config)
    linearize(linearized := copy.deepcopy(stock), LinearSettings())
    models = [model.to(bench.device, bench.dtype).eval() for model in (linearized, stock)]
    for length in bench.size([2**power for power in range(10, 16)], [128, 256]):
        tokens = torch.randint(config.vocab_size, (1, length), device=bench.device)
        runs = [partial(model, tokens, use_cache=False, logits_to_keep=1) for model in models]
        with torch.inference_mode():
            bench.compare(f"SmolLM2-135M, linearized, on {length} tokens", *runs)


def comet(bench):
    """The peer is transformers in the way that unbabel-comet uses it, which no such image has."""
    tokenizer = learned(transformers.BertTokenizer())
    stock = transformers.BertModel(transformers.BertConfig(**bench.size({}, TINY)), False)
    width, layers = stock.config.hidden_size, stock.config.num_hidden_layers
    sizes = [6 * width, *bench.size([3072, 1024], [8, 8]), 1]
    linears = [torch.nn.Linear(*pair) for pair in zip(sizes, sizes[1:], strict=False)]
    head = torch.nn.Sequential(linears[0], torch.nn.Tanh(), linears[1], torch.nn.Tanh(), linears[2])
    weights = {f"encoder.model.{name}": weight for name, weight in stock.state_dict().items()}
    weights |= {f"estimator.ff.{name}": weight for name, weight in head.state_dict().items()}
    weights |= {
        f"layerwise_attention.scalar_parameters.{k}": torch.zeros(1) for k in range(layers + 1)
    }
    weights["layerwise_attention.gamma"] = torch.ones(1)
    with tempfile.TemporaryDirectory() as folder:
        for part in (stock.config, tokenizer):
            part.save_pretrained(folder)
        settings = CometSettings(REGRESSION, "BERT", folder, layer_norm=False)
        options = ScoringOptions(str(bench.device), bench.precision)
        ours = Regression(Published("comet", Path(folder)), options, settings, weights)
        assert ours.precision == bench.precision
    stock.to(bench.device, bench.dtype).eval()
    head.to(bench.device)

    def embed(texts):
        rows = tokenizer(list(texts), padding=True, return_tensors="pt").to(bench.device)
        mixed = torch.stack(stock(**rows, output_hidden_states=True).hidden_states).float().mean(0)
        is_token = rows["attention_mask"][..., None]
        return (mixed * is_token).sum(1) / is_token.sum(1)

    def estimate(s, h, r):
        return head(torch.cat([h, r, h * r, (h - r).abs(), h * s, (h - s).abs()], 1))[:, 0]

    @torch.inference_mode()
    def peer_scores(size):
        batches = (zip(*triples[i : i + size], strict=True) for i in range(0, len(triples), size))
        return torch.cat([estimate(*map(embed, batch)) for batch in batches]).cpu().numpy()

    @torch.inference_mode()
    def peer_mbr():
        for nbest in pools:
            s, vectors = embed([nbest.source]), embed(nbest.texts)
            torch.stack([estimate(s, h.expand_as(vectors), vectors).mean() for h in vectors]).cpu()

    chosen = sorted(LISTS[: bench.size(None, 8)], key=lambda nbest: len(nbest.source))
    triples = [
        Triple(n.source, text, n.texts[-1]) for n in chosen for text in dict.fromkeys(n.texts)
    ]
    groups = (chosen[first : first + 4] for first in range(0, len(chosen), 4))
    pools = [replace(g[0], hypotheses=[h for n in g for h in n.hypotheses]) for g in groups]
    np.testing.assert_allclose(ours.score(triples), peer_scores(256), atol=0.02)
    peers_runs = (partial(peer_scores, size) for size in (128, 512))
    bench.compare(f"COMET on {len(triples)} triples", partial(ours.score, triples), *peers_runs)
    ours_mbr = partial(ours.expected_scores, pools, aggregate=False)
    bench.compare(f"COMET's MBR on {len(pools)} lists of 64", ours_mbr, peer_mbr)


if __name__ == "__main__":
    name, device, figures = sys.argv[1:]
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    torch.manual_seed(1)
    parts = {
        "encoder": encoder,
        "lists": lists,
        "translator": translator,
        "generation": generation,
        "fairseq": fairseq,
        "linear": linear,
        "comet": comet,
    }
    place = torch.device("cpu" if device == "cpu" else "cuda")
    parts[name](Bench(place, Path(figures), is_real=device == "cuda"))
