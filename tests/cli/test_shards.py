from pathlib import Path

import pytest

from tests.support import random_lists

TEST = "--nbest test.nbest --source test.src"


def shards(cli, command, count):
    return [cli(f"{command} --num-shards {count} --shard-id {i}").stdout for i in range(count)]


@pytest.mark.parametrize("command", ["score", "rerank"])
@pytest.mark.parametrize("feature", ["mbr=chrf", "column=numbers"])
def test_even_shards_join_to_the_whole_output(cli, command, feature):
    hypotheses = sum(len(nbest.hypotheses) for nbest in random_lists(50, seed=2))
    Path("numbers").write_text("".join(f"{i * 7 % 11}\n" for i in range(hypotheses)))
    command = f"{command} {TEST} --feature {feature}"
    parts = shards(cli, command, 3)
    assert [part.count("\n") for part in parts] == [16, 17, 17]
    assert "".join(parts) == cli(command).stdout


def test_a_shard_may_be_empty_or_lack_a_list_or_a_sparse_column(cli):
    Path("n").write_text(
        "2 ||| c ||| A= 1 ||| -1\n0 ||| a ||| A= 1 ||| -1\n0 ||| b ||| B= 1 ||| -2\n"
    )
    Path("s").write_text("x\ny\nz\n")
    Path("w").write_text('{"version": 1, "weights": {"B": 1}}')
    assert shards(cli, "rerank --nbest n --source s --weights w", 4) == ["", "b\n", "\n", "c\n"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--num-shards 2", "Give both"),
        ("--shard-id 0", "Give both"),
        ("--num-shards 2 --shard-id 2", "--shard-id is 2. Give a number from 0 to 1"),
    ],
)
def test_bad_shard_flags_are_refused(cli, flags, message):
    assert message in cli(f"rerank {TEST} {flags}", status=1).stderr
