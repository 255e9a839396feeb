"""How far a linearized model's next token is from that of the softmax model it was made from."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_ext.engine.cross_entropy import cross_entropy
from fairseq_ext.engine.trees.rows import labelled_places
from fairseq_ext.models.lm.documents import Documents
from fairseq_ext.models.lm.network import CausalLM


def divergence_from_teacher(
    network: CausalLM,
    tokens: Tensor,
    targets: Tensor,
    documents: Documents | None = None,
    labelled: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Σ KL(teacher ‖ student) in nats, and then what `CausalLM.forward` gives."""
    labelled = labelled_places(targets) if labelled is None else labelled

    def chunks(values: Tensor) -> tuple[Tensor, ...]:
        return values.flatten(0, 1).index_select(0, labelled).split(network.chunk_tokens)

    def compare(student: Tensor, teacher: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        logits = network.logits(student)
        with torch.no_grad():
            expected = network.logits(teacher).float().log_softmax(-1)
            predictions = cross_entropy(logits, targets)
        found = logits.float().log_softmax(-1)
        return F.kl_div(found, expected, reduction="sum", log_target=True), *predictions

    teacher = chunks(_teacher_states(network, tokens, documents))
    student = chunks(network.document_states(tokens, documents))
    parts = zip(student, teacher, chunks(targets), strict=True)
    results = [network.without_saved_logits(compare, *part) for part in parts]
    divergence, loss, correct = (torch.stack(each).sum() for each in zip(*results, strict=True))
    return divergence, loss, correct


def _teacher_states(network: CausalLM, tokens: Tensor, documents: Documents | None) -> Tensor:
    """The same weights without adapters or dropout. Under an observer, attention is a softmax."""
    was_training = network.training
    with torch.no_grad(), network.peft_model[0].disable_adapter():
        states = network.eval().document_states(tokens, documents, observer=lambda *_: None)
    network.train(was_training)
    return states
