"""An evaluation as one HTML page that needs no script and no other file."""

from fairseq_ext.rerank.report.page import render_report

__all__ = ["render_report"]
