"""The work that `fit` plans for a writer, and the work that it charges a route for."""

import pytest

from fairseq_ext import fit
from fairseq_ext.fitting import plan
from fairseq_ext.fitting.trainings import last_checkpoints
from fairseq_ext.fitting.work import Work
from tests.support import WORDS, write_data_with_one_answer
from tests.translation.models import save_word_translator


class Planned(Exception):
    pass


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """Runs `fit` up to its first step, and gives its routes and its steps."""

    def stop(routes, steps):
        raise Planned(routes, steps)

    monkeypatch.setattr(plan, "check_room", stop)
    monkeypatch.chdir(tmp_path)
    save_word_translator(tmp_path / "model")

    def run(train=30, **settings):
        write_data_with_one_answer(tmp_path / "data", " ".join(WORDS[:6]), train=train, valid=20)
        settings["model_options"] = {"prompt": "", **settings.get("model_options", {})}
        with pytest.raises(Planned) as raised:
            fit("data", "out", "model", trust_pairs=True, **settings)
        return raised.value.args

    return run


@pytest.mark.parametrize(
    ("settings", "beams"),
    [
        ({}, [4, 4]),
        ({"no_memory": True}, [8]),
        ({"model_options": {"epochs": "1"}}, [8, 8]),
        ({"features": ["channel=model"]}, [8, 8]),
        ({"reverse_updates": 10}, [8, 8]),
    ],
)
def test_a_writer_shares_its_beam_with_its_mender_unless_a_model_judges(planned, settings, beams):
    routes, _ = planned(**settings)
    assert [each.size for each in routes.lineups["own"].own] == beams


def test_only_the_work_beyond_a_plain_search_is_charged(planned):
    routes, _ = planned()
    settings, lineups = routes.settings, routes.lineups
    work = Work(routes, settings.data.split("valid", settings.target, settings.space))
    assert work.of_route(lineups["writer"]) < work.of_route(lineups["own"])
    assert work.charged(lineups["writer"]) == work.charged(lineups["own"])
    judges = [spec for spec in routes.specs if spec.name == "writer"]
    with_a_judge = work.charged(lineups["all"], judges)
    assert with_a_judge == work.of_route(lineups["all"], judges) > work.charged(lineups["all"])


@pytest.mark.parametrize(("pairs", "updates"), [(960, 60), (4800, 150)])
def test_the_writer_gets_a_second_epoch_only_on_few_pairs(planned, pairs, updates):
    _, steps = planned(train=pairs)
    flags = next(step for step in steps if step.output.name == "writer").settings[1]
    assert int(flags[flags.index("--max-update") + 1]) == pytest.approx(updates, rel=0.1)


@pytest.mark.parametrize(
    ("names", "updates", "averaged"),
    [
        ("1_83 1_166 1_249 last", 249, "1_83 1_166 last"),
        ("1_138 1_276 last", 414, "1_138 1_276 last"),  # It ends with its epoch.
        ("1_8 2_16 2_20 last", 24, "2_16 2_20 last"),
        ("last", 6, "last"),
    ],
)
def test_the_writers_mean_always_has_its_final_weights(tmp_path, names, updates, averaged):
    for name in names.split():
        (tmp_path / f"checkpoint_{name}.pt").touch()
    found = [path.stem for path in last_checkpoints(tmp_path, updates, 3)]
    assert found == [f"checkpoint_{name}" for name in averaged.split()]
