"""Tiny random models, built by stock fairseq from its own flags and stored as it stores them."""

import torch

from fairseq_ext.training import import_fairseq
from tests.support import BAD_WORD, WORDS


def sizes(*halves, width=16):
    shape = {"layers": 2, "embed-dim": width, "ffn-embed-dim": 2 * width, "attention-heads": 1}
    return " ".join(f"--{half}-{name} {n}" for half in halves for name, n in shape.items())


TRANSFORMER = f"--arch transformer {sizes('encoder', 'decoder')}"
LANGUAGE_MODEL = (
    f"--task language_modeling --arch transformer_lm {sizes('decoder')} "
    "--decoder-input-dim 16 --decoder-output-dim 16"
)


def save_fairseq_model(folder, flags=TRANSFORMER, seed=0, name="model.pt"):
    """Return the stock model. Its dictionaries lie beside the checkpoint."""
    import_fairseq()
    from fairseq import options, tasks
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf
    from omegaconf import OmegaConf

    folder.mkdir(exist_ok=True)
    is_lm = "language_modeling" in flags
    for file in ["dict.txt"] if is_lm else ["dict.xx.txt", "dict.yy.txt"]:
        (folder / file).write_text("".join(f"{word} 1\n" for word in [*WORDS, BAD_WORD]))
    words = [str(folder), *flags.split(), *([] if is_lm else "-s xx -t yy".split())]
    args = options.parse_args_and_arch(options.get_training_parser(), words)
    cfg, task = convert_namespace_to_omegaconf(args), tasks.setup_task(args)
    torch.manual_seed(seed)
    model = task.build_model(cfg.model).eval()
    with torch.no_grad():  # So that no norm or bias is as good as absent, and texts end.
        for weight in model.parameters():
            weight += 0.15 * torch.randn_like(weight)
    stored = OmegaConf.to_container(cfg, resolve=True, enum_to_str=True)
    for group in stored["task"], stored["model"]:
        (group if isinstance(group, dict) else vars(group))["data"] = "gone"
    history = {"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}}
    state = {"cfg": stored, "model": model.state_dict(), "optimizer_history": [history]}
    torch.save(state | {"extra_state": {}}, folder / name)
    return model
