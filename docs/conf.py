"""Sphinx configuration. The source directory is the repository's root; see `make docs`."""

project = "sigbench"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "docs/index"
include_patterns = ["*.md", "docs/**"]
default_role = "literal"
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
# The generated reference reports are reached by links, and start at the second heading level.
suppress_warnings = ["toc.not_included", "myst.header", "misc.highlighting_failure"]
html_theme_options = {"page_width": "1200px"}
