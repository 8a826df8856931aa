"""HTML that loads nothing else."""

from typing import Any

import jinja2

from hyper_mt.report.cells import as_text
from hyper_mt.report.plots import colour


def fill(template: str, groups: list[str], **content: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hyper_mt", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.globals |= {"colour": colour, "as_text": as_text, "groups": groups}
    return environment.get_template(template).render(**content)
