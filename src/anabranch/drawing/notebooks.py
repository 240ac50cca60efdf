"""What a notebook shows for a Computation or a Graph."""

from anabranch.drawing.picture import Picture, condense
from anabranch.drawing.rendering import to_svg
from anabranch.support.errors import UnsupportedError


def svg_or_notice(picture: Picture) -> str:
    """Showing a value must not raise, so without Graphviz the picture says how to get it."""
    try:
        return to_svg(condense(picture))
    except UnsupportedError as error:
        text = f'<text y="15" font-size="13" fill="gray">{error}</text>'
        return f'<svg xmlns="http://www.w3.org/2000/svg" width="600" height="20">{text}</svg>'
