"""A table as the files of one folder."""

from contextlib import ExitStack
from pathlib import Path

from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.tables.grid import main_grid, sweep_grid
from fairseq_ext.evaluation.tables.latex import as_latex
from fairseq_ext.evaluation.tables.spreadsheet import main_csv, sweep_csv
from fairseq_ext.evaluation.tables.table import Table
from fairseq_ext.evaluation.tables.text import as_markdown
from fairseq_ext.files import StrPath, atomic_output, check_writable, real_path

FILE_NAMES = "table.md table.tex table.csv sweep.md sweep.tex sweep.csv sweep.pdf sweep.png".split()


def save_table(table: Table, folder: StrPath) -> list[Path]:
    """Write `table.md`, `.tex` and `.csv`, and for a sweep `sweep.*` too, with its plot.

    Return the files. None of them is replaced until all are written.
    """
    check_folder(folder)
    grid = main_grid(table)
    texts = {"table.md": as_markdown(grid), "table.tex": as_latex(grid, "reranking")}
    texts["table.csv"], figures = main_csv(table), {}
    if table.sweep:
        from fairseq_ext.evaluation.tables.plot import draw_sweep  # matplotlib is slow to import.

        grid = sweep_grid(table)
        texts |= {"sweep.md": as_markdown(grid), "sweep.tex": as_latex(grid, "sweep")}
        texts["sweep.csv"] = sweep_csv(table)
        figures = {f"sweep.{ending}": content for ending, content in draw_sweep(table).items()}
    files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()} | figures
    Path(folder).mkdir(parents=True, exist_ok=True)
    with ExitStack() as drafts:
        for name, content in files.items():
            file = drafts.enter_context(atomic_output(Path(folder, name)))
            file.write(content)
            file.flush()
    return [Path(folder, name) for name in files]


def check_folder(folder: StrPath) -> None:
    """Fail before the work if the files could not be written there. This makes no folder."""
    path = real_path(folder)
    nearest = next(each for each in (path, *path.parents) if each.exists())
    if folder == "-" or not nearest.is_dir():
        raise InputError("cannot be a folder", "Give a folder for the table's files", path=folder)
    if nearest != path:
        check_writable(nearest / path.relative_to(nearest).parts[0])
        return
    for name in FILE_NAMES:
        check_writable(Path(folder, name))
