"""Checks of the whole product against simulation: run `python -m studies`."""
