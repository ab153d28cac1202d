"""Self-contained HTML pages: one template in `templates/`, which extends `page.html`, plus data."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from subptx.files import write_atomically


def write_page(path: Path, template: str, **data: object) -> None:
    """Render a template, with everything in `data` escaped. Scripts get theirs through `|tojson`."""
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    write_atomically(path, environment.get_template(template).render(data).encode(errors="replace"))
