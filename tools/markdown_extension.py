"""The Python-Markdown extension that applies `site_markdown` to each page. zensical.toml loads it."""

from markdown import Extension, Markdown
from markdown.preprocessors import Preprocessor

from tools.site_markdown import convert_line

PRIORITY = 40  # above whitespace normalisation and fenced code, which must see the generated lines


class SitePreprocessor(Preprocessor):
    def run(self, lines: list[str]) -> list[str]:
        return [converted for line in lines for converted in convert_line(line)]


class SiteExtension(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        md.preprocessors.register(SitePreprocessor(md), "site_markdown", PRIORITY)
