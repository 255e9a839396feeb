def repair(text: str, source: str) -> str:
    raise NotImplementedError
