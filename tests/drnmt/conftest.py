import pytest
from omegaconf import OmegaConf

from tests.drnmt.workspace import BEAM, Workspace


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    return Workspace.create(tmp_path_factory.mktemp("drnmt"))


@pytest.fixture
def build(workspace, tmp_path):
    """The task, model and criterion as fairseq-train builds them, from changes to the defaults."""
    from fairseq import tasks
    from fairseq.dataclass.configs import CheckpointConfig

    import fairseq_ext

    fairseq_ext.register()

    def build(task=(), model=(), criterion=(), checkpoint=()):
        defaults = {
            "common": {"seed": 1},
            "dataset": {"train_subset": "train"},
            "checkpoint": vars(CheckpointConfig(save_dir=str(tmp_path / "saved"))),
            "task": {
                "_name": "discriminative_reranking_nmt",
                "data": str(workspace.data),
                "mt_beam": BEAM,
                "include_src": True,
            },
            "model": {
                "_name": "discriminative_nmt_reranker",
                "pretrained_model": str(workspace.pretrained),
                "encoder_layers": 2,
                "embed_dim": 32,
            },
            "criterion": {"_name": "kl_divergence_rereanking", "forward_batch_size": 32},
        }
        changes = {"task": task, "model": model, "criterion": criterion, "checkpoint": checkpoint}
        cfg = OmegaConf.merge(defaults, {group: dict(flags) for group, flags in changes.items()})
        built = tasks.setup_task(cfg.task)
        return built, built.build_model(cfg.model), built.build_criterion(cfg.criterion)

    return build
