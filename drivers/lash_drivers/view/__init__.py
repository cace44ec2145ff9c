"""A recording as one self-contained web page, which is what `lash-py view` writes."""

from lash_drivers.view._page import render_page

__all__ = ["render_page"]
