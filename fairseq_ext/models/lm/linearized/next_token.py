"""How far a linearized model's next token is from that of the softmax model it was made from."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_ext.engine.output_layer import rows_at_once
from fairseq_ext.engine.trees.rows import labelled_places
from fairseq_ext.models.lm.documents import Documents
from fairseq_ext.models.lm.network import CausalLM

_GRADIENT_SCALE = 128  # Keeps small probabilities from vanishing in fp16.


def divergence_from_teacher(
    network: CausalLM,
    tokens: Tensor,
    targets: Tensor,
    documents: Documents | None = None,
    labelled: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Σ KL(teacher ‖ student) in nats, and then what `CausalLM.forward` gives."""
    labelled = labelled_places(targets) if labelled is None else labelled
    step = rows_at_once(tokens.device, network.config.vocab_size)

    def chunks(values: Tensor) -> tuple[Tensor, ...]:
        return values.flatten(0, 1).index_select(0, labelled).split(step)

    def compare(student: Tensor, teacher: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        """The head is frozen, so the states' gradient is taken at once and no logits are kept."""
        detached = student.detach().requires_grad_()
        found = network.logits(detached).float().log_softmax(-1)
        expected = network.logits(teacher).float().log_softmax(-1)
        divergence = F.kl_div(found, expected, reduction="sum", log_target=True)
        if divergence.requires_grad:
            (gradient,) = torch.autograd.grad(divergence * _GRADIENT_SCALE, detached)
            carrier = (student.float() * (gradient.float() / _GRADIENT_SCALE)).sum()
            divergence = divergence.detach() + (carrier - carrier.detach())
        loss = F.nll_loss(found.detach(), targets, reduction="sum")
        return divergence, loss, (found.argmax(1) == targets).sum()

    teacher = chunks(_teacher_states(network, tokens, documents))
    student = chunks(network.document_states(tokens, documents))
    results = map(compare, student, teacher, chunks(targets))
    divergence, loss, correct = (torch.stack(each).sum() for each in zip(*results, strict=True))
    return divergence, loss, correct


def _teacher_states(network: CausalLM, tokens: Tensor, documents: Documents | None) -> Tensor:
    """The same weights without adapters or dropout. Under an observer, attention is a softmax."""
    was_training = network.training
    with torch.no_grad(), network.peft_model[0].disable_adapter():
        states = network.eval().document_states(tokens, documents, observer=lambda *_: None)
    network.train(was_training)
    return states
