"""gettext's PO and POT files."""
