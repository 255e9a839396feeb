"""The DrNMT example's names for the weights, which its checkpoints and ours both use."""

from collections.abc import Mapping

from torch import Tensor, nn

from fairseq_ext.models.drnmt.settings import DrnmtSettings

ENCODER = "model.model."

# The example's name for each module, and ours. Optimizer states rely on its order.
EMBEDDING_MODULES = {
    "embed_tokens": "word_embeddings",
    "segment_embeddings": "token_type_embeddings",
    "embed_positions": "position_embeddings",
    "emb_layer_norm": "LayerNorm",
}
LAYER_MODULES = {
    "self_attn.k_proj": "attention.self.key",
    "self_attn.v_proj": "attention.self.value",
    "self_attn.q_proj": "attention.self.query",
    "self_attn.out_proj": "attention.output.dense",
    "self_attn_layer_norm": "attention.output.LayerNorm",
    "fc1": "intermediate.dense",
    "fc2": "output.dense",
    "final_layer_norm": "output.LayerNorm",
}
_HEAD_MODULES = {
    "model.transform_layer": "projection",
    "model.joint_layer_norm": "joint_norm",
    "model.classifier.dense": "head.dense",
    "model.classifier.out_proj": "head.out_proj",
}


def module_names(settings: DrnmtSettings) -> dict[str, str]:
    return {
        **_stack_names("model.joint_layers", "joint.layer", settings.joint_layers),
        **encoder_module_names(settings.layers, "encoder."),
        **_HEAD_MODULES,
    }


def encoder_module_names(layers: int, prefix: str = "") -> dict[str, str]:
    """The same for a Hugging Face encoder whose names start with `prefix`."""
    return {
        **{ENCODER + name: f"{prefix}embeddings.{our}" for name, our in EMBEDDING_MODULES.items()},
        **_stack_names(f"{ENCODER}layers", f"{prefix}encoder.layer", layers),
    }


def rename(weights: Mapping[str, Tensor], modules: Mapping[str, str]) -> dict[str, Tensor]:
    """A weight of a module that the table lacks keeps its name."""
    parts = ((*name.rpartition("."), tensor) for name, tensor in weights.items())
    return {modules.get(module, module) + dot + leaf: tensor for module, dot, leaf, tensor in parts}


def add_under_example_names(root: nn.Module, network: nn.Module, settings: DrnmtSettings) -> None:
    """Give `root` the network's weighted modules, under the example's names and in its order."""
    for name, ours in module_names(settings).items():
        module = network.get_submodule(ours)
        if isinstance(module, nn.Identity):
            continue
        *parents, leaf = name.split(".")
        node = root
        for parent in parents:
            if not hasattr(node, parent):
                node.add_module(parent, nn.Module())
            node = node.get_submodule(parent)
        node.add_module(leaf, module)


def _stack_names(theirs: str, ours: str, layers: int) -> dict[str, str]:
    return {
        f"{theirs}.{layer}.{name}": f"{ours}.{layer}.{our_name}"
        for layer in range(layers)
        for name, our_name in LAYER_MODULES.items()
    }
