"""`make check-gpu` itself, without a GPU."""

import json
import sys

import pytest

from benchmarks import check_gpu


def check(folder, monkeypatch, *arguments):
    """Return the exit status, and each part's result."""
    output = folder / "results.json"
    words = ["check_gpu", *arguments, "--output", str(output)]
    monkeypatch.setattr(sys, "argv", words)
    with pytest.raises(SystemExit) as ending:
        check_gpu.main(folder)
    return ending.value.code, json.loads(output.read_bytes())["parts"]


def test_a_part_that_fails_or_hangs_does_not_stop_the_others(tmp_path, monkeypatch):
    commands = {"fails": ["false"], "hangs": ["sleep", "600"], "works": ["true"]}
    limits = iter([60, 0.01, 60])
    monkeypatch.setattr(check_gpu, "parts", lambda *_: commands)
    monkeypatch.setattr(check_gpu, "time_limit", lambda *_: next(limits))
    status, parts = check(tmp_path, monkeypatch, "--device", "cpu")
    assert status and [p["status"] for p in parts.values()] == ["failed", "timed out", "passed"]


def test_even_if_every_part_hangs_each_gets_its_turn_within_the_limits():
    limits = []
    for later in reversed(range(len(check_gpu.parts("cuda", "figures")))):
        limits.append(check_gpu.time_limit(sum(limits), later))
    assert 60 <= min(limits) <= max(limits) < 8 * 60 and sum(limits) < 25 * 60


@pytest.mark.slow
@pytest.mark.parametrize("part", ["test-layers", *(f"bench-{n}" for n in check_gpu.BENCHMARKS)])
def test_a_part_passes_on_a_pretended_gpu(part, tmp_path, monkeypatch):
    status, parts = check(tmp_path, monkeypatch, part, "--device", "pretended")
    assert not status, parts[part]["output"]
    assert parts[part]["figures"] or part == "test-layers"
