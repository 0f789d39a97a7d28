"""Build tools of the manual's site. They are not part of the installed package."""
