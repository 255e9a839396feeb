"""What a translation must carry over unchanged: placeholders, tags, code, links and addresses."""

from fairseq_ext.text.markup.accelerators import Accelerator
from fairseq_ext.text.markup.guard import breaks_markup, without_markup
from fairseq_ext.text.markup.marks import Mark, Role
from fairseq_ext.text.markup.repairing import repair
from fairseq_ext.text.markup.scanner import find_marks

__all__ = ["Accelerator", "Mark", "Role", "breaks_markup", "find_marks", "repair", "without_markup"]
