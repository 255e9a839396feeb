import pytest
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from fairseq_ext.text.language import language_identifier

TEXTS = ("Ein Mann öffnet die Tür.", "OK", "", "Добар дан свима", "今天天气很好")


@pytest.mark.parametrize("is_writable", [True, False])
def test_the_identifier_is_the_stock_one_with_or_without_a_store(
    is_writable, tmp_path, monkeypatch
):
    if not is_writable:
        (tmp_path / "cache").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    ours = language_identifier.__wrapped__()
    stock = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    assert list(map(ours.rank, TEXTS)) == list(map(stock.rank, TEXTS))
    assert len(list(tmp_path.glob("cache/*/fairseq_ext-languages-*"))) == is_writable
